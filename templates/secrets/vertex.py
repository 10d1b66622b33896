"""Read from Secret Manager with the token of the job's service account. It follows fetch.py."""

import base64
import os


def fetch(address):
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    url = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
    token = call(url, {"Metadata-Flavor": "Google"}, local=True)["access_token"]
    if not address.startswith("projects/"):
        # The machine belongs to a project of Google's own, so this names the job's.
        address = "projects/" + os.environ["CLOUD_ML_PROJECT_ID"] + "/" + address
    url = f"https://secretmanager.googleapis.com/v1/{address}:access"
    return base64.b64decode(call(url, {"Authorization": "Bearer " + token})["payload"]["data"])


export(fetch, "vertex.service_account needs the permission secretmanager.versions.access on it")
