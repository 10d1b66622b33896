"""Report each feature that the job uses and the target lacks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath

from dcompile.diagnostics.problems import Problem
from dcompile.job import Job
from dcompile.plan.capabilities import Capabilities
from dcompile.plan.code import CODE_DIR, Delivery
from dcompile.plan.features import Feature
from dcompile.plan.needs import Needs
from dcompile.values import images


def is_elastic(capabilities: Capabilities, needs: Needs) -> bool:
    return Feature.ELASTIC in capabilities.features.supported and needs.elastic


@cache
def _lacking_features(
    supported: frozenset[Feature], restarts: bool, elastic: bool
) -> list[Feature]:
    """Return the features that the job would go without on this target.

    A framework that `restarts` makes up for a target that cannot. An elastic range needs both an
    `elastic` framework and a target that supports it.
    """
    available = supported | ({Feature.RESTARTS} if restarts else set())
    available -= set() if elastic else {Feature.ELASTIC}
    return [feature for feature in Feature if feature not in available]


def unmet_features(job: Job, capabilities: Capabilities, needs: Needs) -> Iterator[Problem]:
    title, container = capabilities.title, capabilities.container
    if container.needs_image and not job.image:
        message, hint = f"image is not set, and {title} needs one", "add `image: REGISTRY/NAME:TAG`"
        yield Problem("missing-key", ("image",), message, hint, container.image_keys)
    if job.ship_code and capabilities.features.code is None:
        yield Problem("unsupported", ("ship_code",), f"{title} cannot ship code")
    yield from _workdir_in_code(job, capabilities.features.code)
    lacking = _lacking_features(capabilities.features.supported, needs.restarts, needs.elastic)
    for variant in (job, *(role.job for role in job.roles.values())):
        is_file = images.is_file(variant.image or "")
        if is_file and container.needs_image and not container.image_files:
            message = f"{title} pulls its images, and cannot run one from a file"
            hint = "write REGISTRY/NAME:TAG"
            yield Problem("image-reference", ("image",), message, hint, scope=variant.scope)
        for feature in lacking:
            value = feature.value_in(variant)
            if value and (variant is job or value != feature.value_in(job)):
                yield replace(_lacking(feature, job, capabilities), scope=variant.scope)


def _workdir_in_code(job: Job, code: Delivery | None) -> Iterator[Problem]:
    """Refuse it, since a container's runtime would create the folder, and none be unpacked."""
    folder = code.env.get(CODE_DIR) if job.ship_code and code and code.unpack else None
    if folder and job.workdir and PurePosixPath(job.workdir).is_relative_to(folder):
        message = f"workdir is entered before the code is unpacked to {folder}"
        hint = "without workdir the job starts there; for a folder under it, add a `cd` to setup"
        yield Problem("invalid-value", ("workdir",), message, hint, (("ship_code",),))


def _lacking(feature: Feature, job: Job, capabilities: Capabilities) -> Problem:
    said = feature.consequence.format(key=feature.key, nodes=job.nodes, framework=job.framework)
    usual = f"if that is fine, add {feature.rule} to ignore"
    usual = (
        "if it is for local runs, move it to local.on_oom" if feature is Feature.ON_OOM else usual
    )
    hint = capabilities.features.hints.get(feature, usual)
    return Problem(
        feature.rule, tuple(feature.key.split(".")), f"{capabilities.title} {said}", hint
    )
