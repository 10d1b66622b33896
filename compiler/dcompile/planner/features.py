"""The one place where a feature that the job uses and the target lacks becomes a diagnostic."""

from __future__ import annotations

from collections.abc import Iterator

from dcompile.frameworks import Framework
from dcompile.job import Job
from dcompile.plan import Feature, Offer
from dcompile.problems import Problem

_NOT_RESERVED = ("resource-ignored", "cannot provide {key}, so it is ignored")
_LACKING = {
    Feature.ELASTIC: ("not-elastic", "is not elastic, so the job always runs on {nodes} nodes"),
    Feature.CODE: ("code-not-shipped", "does not upload code"),
    Feature.CPU: _NOT_RESERVED,
    Feature.MEMORY: _NOT_RESERVED,
    Feature.DISK: _NOT_RESERVED,
    Feature.SHM: _NOT_RESERVED,
    Feature.SPOT: ("spot-ignored", "cannot be told to use spot machines, so spot is ignored"),
    Feature.RESTARTS: ("restarts-ignored", "cannot restart a {framework} job that fails"),
}


def _used(job: Job) -> dict[Feature, object]:
    return {
        Feature.ELASTIC: job.min_nodes,
        Feature.CODE: job.code,
        Feature.CPU: job.resources.cpu,
        Feature.MEMORY: job.resources.memory,
        Feature.DISK: job.resources.disk,
        Feature.SHM: job.resources.shm,
        Feature.SPOT: job.spot,
        Feature.RESTARTS: job.max_restarts,
    }


def honoured(offer: Offer, framework: Framework) -> frozenset[Feature]:
    return offer.honours | {Feature.RESTARTS} if framework.RESTARTS else offer.honours


def unmet_features(job: Job, offer: Offer, framework: Framework) -> Iterator[Problem]:
    if offer.needs_image and not job.image:
        hint = "add `image: REGISTRY/NAME:TAG`"
        yield Problem(
            "missing-key", ("image",), f"image is not set, and {offer.title} needs one", hint
        )
    available = honoured(offer, framework)
    for feature, value in _used(job).items():
        if value and feature not in available:
            rule, consequence = _LACKING[feature]
            said = consequence.format(key=feature.value, nodes=job.nodes, framework=job.framework)
            hint = offer.hints.get(feature, f"if that is fine, add {rule} to ignore")
            yield Problem(rule, tuple(feature.value.split(".")), f"{offer.title} {said}", hint)
