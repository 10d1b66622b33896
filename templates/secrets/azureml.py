"""Read from Key Vault with the token that one of two files gives. It follows fetch.py."""


def fetch(address):
    # Each of Azure's clouds has a domain of its own for vaults.
    domain = address.split("/")[2].partition(".vault.")[2] or "azure.net"
    headers = {"Authorization": "Bearer " + token("https://vault." + domain)["access_token"]}
    return call(address + "?api-version=7.4", headers)["value"].encode()


export(fetch, "azureml.identity needs the role Key Vault Secrets User, or the permission get")
