"""Name the kind of a file that cannot be imported."""

from __future__ import annotations

import re

from dcompile.config.manifests import target_of
from dcompile.config.schema.targets import target_tables
from dcompile.config.yaml.nodes import Node, kind_of
from dcompile.diagnostics.positions import Source
from dcompile.diagnostics.problems import Refusal, refusal
from dcompile.manifest.draft import OtherKind

# Each starts in the first column, where no line of a script inside a manifest can.
_TEXTS = (
    ("a Python program", r"(?m)\A#!.*python|^(import [\w.]+|from [\w.]+ import )"),
    ("a shell script", r"(?m)\A#!|^(torchrun|deepspeed|mpirun|python3?|gcloud|export) [^:]"),
    ("a Dockerfile", r"(?m)^FROM \S"),
)
_MAPPINGS = (
    ("a Vertex AI tuning job, not a custom job", ({"trialJobSpec"}, {"trial_job_spec"})),
    ("a job of the retired AI Platform", ({"trainingInput"},)),
    ("a Kubernetes object without its apiVersion", ({"kind", "spec"},)),
    ("a Kubernetes object without its kind", ({"apiVersion", "spec"},)),
    ("a dcompile job already, or a part of one", ({"name", "command"}, {"defaults"})),
    (
        "a DeepSpeed config, which a job names in deepspeed.config",
        ({"zero_optimization"}, {"train_batch_size"}, {"train_micro_batch_size_per_gpu"}),
    ),
    (
        "an accelerate config, which a job's command names with --config_file",
        ({"compute_environment"}, {"distributed_type", "num_processes"}),
    ),
    ("a SkyPilot task that runs nothing", ({"resources", "setup"}, {"resources", "num_nodes"})),
    ("a Jupyter notebook", ({"cells", "nbformat"},)),
)
_HOST = re.compile(r"[\w.-]+(:[0-9]+)?")


def other_text(source: Source) -> Refusal | None:
    """Return the refusal for a file that is no YAML mapping, if its text shows what it is."""
    for what, sign in _TEXTS:
        if found := re.search(sign, source.text):
            return OtherKind(source.span(*found.span()), f"this is {what}")
    if found := re.search(r"(?<!\$)\{\{|\{%|(?<=: )%\w+%", source.text):
        hint = "render it first, with `helm template` or whatever fills it in"
        return refusal("not-importable", source.span(*found.span()), "this is a template", hint)
    lines = [text for line in source.lines if (text := line.partition("#")[0].strip())]
    if len(lines) > 1 and all(map(_HOST.fullmatch, lines)):
        message = "this looks like a list of hosts, but a hostfile's lines are `HOST slots=N`"
        return OtherKind(source.start(), message)
    return None


def other_document(document: Node) -> Refusal:
    if not isinstance(document.value, dict):
        message = f"the file holds {kind_of(document)}, not a manifest"
        return other_text(document.place.source) or OtherKind(document.place, message)
    keys = set(document.value)
    known = (what for what, signs in _MAPPINGS if any(sign <= keys for sign in signs))
    target = target_of(document)
    if what := next(known, None) or (target and target_tables()[target].manifest):
        return OtherKind(document.place, f"this is {what}")
    message = "this is not a manifest of any platform that dcompile knows"
    return other_text(document.place.source) or OtherKind(document.place, message)
