"""Read from Secrets Manager with the job's role, by Signature Version 4. It follows fetch.py."""

import base64
import hashlib
import hmac
import os


def fetch(address):
    env = os.environ
    path = env.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
    url = "http://169.254.170.2" + path if path else env["AWS_CONTAINER_CREDENTIALS_FULL_URI"]
    keys = call(url, {}, local=True)
    region = (address if address.startswith("arn:") else env["TRAINING_JOB_ARN"]).split(":")[3]
    url = f"https://secretsmanager.{region}.amazonaws.com" + ".cn" * region.startswith("cn-")
    url = env.get("AWS_ENDPOINT_URL_SECRETS_MANAGER", env.get("AWS_ENDPOINT_URL", url)).rstrip("/")
    body = json.dumps({"SecretId": address}).encode()
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"content-type": "application/x-amz-json-1.1", "host": url.split("/")[2]}
    headers.update({"x-amz-date": now, "x-amz-security-token": keys["Token"]})
    headers["x-amz-target"] = "secretsmanager.GetSecretValue"
    names, scope = ";".join(headers), f"{now[:8]}/{region}/secretsmanager/aws4_request"
    lines = ["POST", "/", "", *(f"{name}:{value}" for name, value in headers.items()), "", names]
    digest = hashlib.sha256("\n".join([*lines, hashlib.sha256(body).hexdigest()]).encode())
    key = ("AWS4" + keys["SecretAccessKey"]).encode()
    for text in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{digest.hexdigest()}"):
        key = hmac.new(key, text.encode(), "sha256").digest()
    credential = "AWS4-HMAC-SHA256 Credential=" + keys["AccessKeyId"] + "/" + scope
    headers["authorization"] = f"{credential}, SignedHeaders={names}, Signature={key.hex()}"
    found = call(url + "/", headers, body)
    text = found.get("SecretString")
    return base64.b64decode(found["SecretBinary"]) if text is None else text.encode()


export(fetch, "sagemaker.role needs the permission secretsmanager:GetSecretValue on it")
