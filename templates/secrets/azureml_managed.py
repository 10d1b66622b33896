"""Ask for a token of the cluster's or the workspace's managed identity."""

import os


def token(resource):
    url = os.environ["MSI_ENDPOINT"] + "?api-version=2017-09-01&resource=" + resource
    client = os.environ.get("DEFAULT_IDENTITY_CLIENT_ID")
    url += "&clientid=" + client if client else ""
    return call(url, {"secret": os.environ["MSI_SECRET"]}, local=True)
