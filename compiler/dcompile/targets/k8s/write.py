"""Write a manifest with the workload and the objects that it needs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from dcompile.diagnostics.problems import Problem, Refusal
from dcompile.job import Job
from dcompile.manifest.bundle import Bundle, Document, Header, Submit
from dcompile.plan import Plan
from dcompile.targets.common import stated_options
from dcompile.targets.k8s import code
from dcompile.targets.k8s.kinds import kind_for
from dcompile.targets.k8s.pod import metadata

_FILE = "manifest.yaml"


def render(plan: Plan, folder: Path) -> Bundle:
    workload, before, after = kind_for(plan.job, plan.needs).objects(plan)
    try:
        before = (*code.config_maps(plan.job, metadata(plan.job, workload=False)), *before)
    except OSError as error:
        raise Refusal(Problem("unreadable-file", ("ship_code",), str(error))) from None
    documents = [Document(_FILE, text) for text in (*before, workload, *after)]
    documents[len(before)] = Document(_FILE, workload, ("k8s", "patch"))
    documents[0] = documents[0]._replace(header=Header())
    context = stated_options(plan.job.section("k8s"), context="context")
    return Bundle(tuple(documents), Submit(("kubectl", "apply", *context, "-f", _FILE)))


def with_hash(job: Job, patched: Bundle) -> Job | None:
    """Return the job with the hash of its objects in its name, if it asks for that."""
    if not job.section("k8s").get("hash_suffix") or job.submission:
        return None
    import base64
    import hashlib  # slow to import

    digest = hashlib.sha256("\0".join(each.text for each in patched.documents).encode()).digest()
    name = f"{job.name}-{base64.b32encode(digest)[:7].decode().lower()}"
    return job.everywhere(lambda each: replace(each, name=name))
