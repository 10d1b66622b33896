"""Azure ML's inputs and outputs."""

from __future__ import annotations

import re

from dcompile.diagnostics.problems import BadValue
from dcompile.job import Mount
from dcompile.plan import Plan
from dcompile.targets.common import unmountable

_DATASTORE = re.compile(r"azureml://(?:subscriptions/\S+/)?datastores/[\w-]+/paths/.*")
_ASSET = re.compile(r"azureml:[\w.-]+(?::[\w.-]+|@latest)|azureml://registries/\S+")
_STORAGE = re.compile(r"(?:abfss|wasbs)://[\w$-]+@[\w.-]+(?:/.*)?")
_PUBLIC = re.compile(r"https://[\w.-]+/\S*")
# An output without a path, for which Azure makes a new folder in each run.
DEFAULT_OUTPUT = "azureml:default"
_EXPORT = 'export %s="${{%s.%s}}"; '
_A_DATASTORE = "azureml://datastores/NAME/paths/PATH"


def folder(mount: Mount, uri: str) -> None:
    """Check the URI. There is no folder to return, since Azure chooses one at run time."""
    if _DATASTORE.fullmatch(uri) or (uri == DEFAULT_OUTPUT and mount.writable):
        return
    is_asset = _ASSET.fullmatch(uri)
    if not (is_asset or _STORAGE.fullmatch(uri) or _PUBLIC.fullmatch(uri)):
        raise unmountable(
            uri, f"azureml:NAME:VERSION, {_A_DATASTORE}, abfss://, wasbs:// or https://"
        )
    if mount.writable:
        what = "a data asset" if is_asset else "storage that is not a datastore"
        raise BadValue(f"{what} cannot be written to", f"give it {_A_DATASTORE}")


def data(plan: Plan, writable: bool) -> dict[str, dict[str, str]]:
    return {
        mount.variable: {
            "type": "uri_folder",
            **({} if uri == DEFAULT_OUTPUT else {"path": uri}),
            "mode": "rw_mount" if writable else "ro_mount",
        }
        for mount, uri, _ in plan.mounts
        if mount.writable == writable
    }


def exports(plan: Plan) -> str:
    """Return the start of the command, which exports each mount's folder.

    These are the only `${{...}}` that Azure is to expand, so they stay outside all quoting.
    """
    return "".join(
        _EXPORT % (mount.variable, "outputs" if mount.writable else "inputs", mount.variable)
        for mount, _, _ in plan.mounts
    )
