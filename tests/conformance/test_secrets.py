"""A manifest's own command fetches its secrets from stand-in servers, in a network namespace."""

import base64
import json
import sys

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.clouds.stand_in import TOKEN, URL, StandIn
from tests.support.folder import PROGRAMS, SAGEMAKER

VALUES = {"hf": 'it\'s "$HOME" `id` \\ é\nsecond line\n\n', "wandb": "made-up-key"}
KEYS = {"AccessKeyId": "made-up-id", "SecretAccessKey": "made-up-key", "Token": TOKEN}
GOOGLE = {"GCE_METADATA_HOST": URL.removeprefix("http://"), "CLOUD_ML_PROJECT_ID": "123"}
MANAGED = {"MSI_ENDPOINT": f"{URL}/msi", "MSI_SECRET": "header", "DEFAULT_IDENTITY_CLIENT_ID": "id"}
AMAZON = {
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{URL}/keys",
    "AWS_ENDPOINT_URL": URL,
    "TRAINING_JOB_ARN": "arn:aws:sagemaker:eu-west-1:111122223333:training-job/demo",
}
# The target, its section, the variables that its platform sets, and the permission to name.
CLOUDS = {
    "vertex": ("vertex", {"service_account": "a@acme.iam.gserviceaccount.com"}, GOOGLE, "secretmanager.versions.access"),
    "managed": ("azureml", {"key_vault": "acme", "identity": "managed"}, MANAGED, "Key Vault Secrets User"),
    "user": ("azureml", {"key_vault": "acme", "identity": "user_identity"}, {"OBO_ENDPOINT": f"{URL}/obo"}, "Key Vault Secrets User"),
    "sagemaker": ("sagemaker", SAGEMAKER, AMAZON, "secretsmanager:GetSecretValue"),
}  # fmt: skip


class Stores(StandIn):
    """Each cloud's source of tokens, and its store of secrets."""

    refusals = ()

    def answer(self, asked):
        if asked.path.endswith("/service-accounts/default/token"):
            assert asked.headers["Metadata-Flavor"] == "Google"
        elif asked.path == "/msi":
            assert (asked.headers["secret"], asked.query["clientid"]) == ("header", "id")
        elif asked.path == "/keys":
            return 200, KEYS
        elif asked.path != "/obo":
            return self.secret(asked)
        assert asked.query.get("resource") in (None, "https://vault.azure.net")
        return 200, {"access_token": TOKEN}

    def secret(self, asked):
        if self.refusals:
            return self.refusals.pop(0), {"message": "denied by the stand-in"}
        if asked.method == "POST":
            assert asked.headers["X-Amz-Target"] == "secretsmanager.GetSecretValue"
            assert asked.headers["Authorization"].endswith(f"Signature={signature(asked)}")
            return 200, {"SecretString": VALUES[asked.json["SecretId"]]}
        assert asked.headers["Authorization"] == f"Bearer {TOKEN}"
        if asked.path.startswith("/v1/projects/123/secrets/"):
            value = VALUES[asked.path.split("/")[5]]
            return 200, {"payload": {"data": base64.b64encode(value.encode()).decode()}}
        assert asked.query == {"api-version": "7.4"}
        return 200, {"value": VALUES[asked.path.rpartition("/secrets/")[2]]}


def signature(asked):
    """As botocore signs the request."""
    names = asked.headers["Authorization"].partition("SignedHeaders=")[2].partition(",")[0]
    headers = {name: asked.headers[name] for name in names.split(";")}
    request = AWSRequest("POST", URL + asked.path, headers, asked.body)
    request.context["timestamp"] = asked.headers["X-Amz-Date"]
    signer = SigV4Auth(Credentials(*KEYS.values()), "secretsmanager", "eu-west-1")
    return signer.signature(
        signer.string_to_sign(request, signer.canonical_request(request)), request
    )


@pytest.fixture
def stores(tmp_path):
    with Stores(tmp_path).serving() as serving:
        yield serving


def run_node(folder, stores, cloud):
    target, section, platform, _ = CLOUDS[cloud]
    folder.job(
        framework="custom",
        command=[sys.executable, str(PROGRAMS / "report.py")],
        setup="printenv KEY >in-setup; cat /proc/$$/cmdline >cmdline",
        secrets={"HF_TOKEN": "hf", "KEY": "wandb"},
        **{target: section},
    )
    if target == "sagemaker":
        request = json.loads(folder.files(target)["request.json"])["AlgorithmSpecification"]
        argv = [*request["ContainerEntrypoint"], *request["ContainerArguments"]]
    elif target == "vertex":
        container = folder.document(target)["workerPoolSpecs"][0]["containerSpec"]
        argv = [*container["command"], *container["args"]]
    else:
        argv = ["sh", "-c", folder.document(target)["command"]]
    # The stand-in has no TLS, and no name.
    for real, own in [("secretmanager.googleapis.com", ""), ("acme.vault.azure.net", "/vault")]:
        argv = [word.replace(f"https://{real}", URL + own) for word in argv]
    stores.env |= platform
    return stores.run(*argv)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_values_arrive_whole_and_before_setup(folder, stores, cloud):
    stores.refusals = [503]
    assert run_node(folder, stores, cloud) == (0, "", "")
    [report] = folder.reports()
    assert [report["env"][name] for name in ("HF_TOKEN", "KEY")] == list(VALUES.values())
    assert "dcompile_secrets" not in report["env"]
    assert (folder / "in-setup").read_text() == "made-up-key\n"
    assert "made-up" not in (folder / "cmdline").read_text()


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_refusal_stops_the_job_with_the_name_and_the_permission(folder, stores, cloud):
    stores.refusals = [403]
    status, out, err = run_node(folder, stores, cloud)
    assert (status, out, folder.reports(), (folder / "in-setup").exists()) == (1, "", [], False)
    assert [
        word for word in ("HF_TOKEN", "403", "denied", CLOUDS[cloud][3]) if word not in err
    ] == []
    assert ("Traceback" in err, TOKEN in err) == (False, False)
