"""A job's objects: the workload, the maps of code, and what else supports it."""

from __future__ import annotations

from typing import NamedTuple

from dcompile.manifest.patch import read_yaml
from dcompile.submission.calls import PlatformError, Run
from dcompile.submission.jobs import ID_LABEL, Request, Submission
from dcompile.targets.k8s.client.kubectl import Object, at, check_same_cluster, items
from dcompile.targets.k8s.client.workloads import KINDS


class Part(NamedTuple):
    """One document of the manifest."""

    text: str
    data: Object

    @property
    def name(self) -> str:
        return str(at(self.data, "metadata", "name"))

    @property
    def resource(self) -> str:
        """Return the kind with its group, since other operators have a Job too."""
        group = str(self.data["apiVersion"]).rpartition("/")[0]
        return ".".join(filter(None, (self.data["kind"].lower(), group)))


class Parts(NamedTuple):
    """The documents of a manifest."""

    workload: Part
    code: tuple[Part, ...]
    support: tuple[Part, ...]


def parts_of(request: Request) -> Parts:
    parts = [Part(each.text, read_yaml(each.text)) for each in request.bundle.documents]
    workload = next((part for part in parts if part.data.get("kind") in KINDS), None)
    if workload is None or at(workload.data, "metadata", "labels", ID_LABEL) != request.id:
        message = f"k8s.patch changes the workload's kind, or removes its label {ID_LABEL}"
        raise PlatformError(message, "submit finds a job by these")
    code = tuple(part for part in parts if part.data["kind"] == "ConfigMap")
    support = tuple(part for part in parts if part is not workload and part not in code)
    return Parts(workload, code, support)


def selectors_of(submission: Submission, name: str) -> tuple[str, str]:
    """Return the selectors of an object that has this name and is the submission's."""
    return f"--selector={ID_LABEL}={submission.id}", f"--field-selector=metadata.name={name}"


def workload_of(submission: Submission, run: Run) -> Object | None:
    resource, name = submission.job["workload"]
    found = items(submission.place, run, resource, *selectors_of(submission, name))
    if not found:
        check_same_cluster(submission.place, run)
    return found[0] if found else None
