"""S3 as SageMaker shows it: read-only channels, and one folder of checkpoints that it syncs."""

from __future__ import annotations

from functools import lru_cache

from dcompile.diagnostics.problems import BadValue
from dcompile.job import Job, Mount
from dcompile.plan import Plan
from dcompile.plan.code import ARCHIVE, CODE_DIR, FROM_UPLOAD, Delivery
from dcompile.targets import staging
from dcompile.targets.common import split_uri, unmountable

_MOST_CHANNELS, _LONGEST_NAME, _LONGEST_URI = 20, 64, 1023
# No mount has this name, since no variable can.
CODE_CHANNEL = "dcompile-code"
DELIVERY = Delivery(
    {CODE_DIR: staging.IN_CONTAINER, ARCHIVE: f"/opt/ml/input/data/{CODE_CHANNEL}/code.tar.gz"},
    unpack=FROM_UPLOAD,
)


def bucket(job: Job) -> staging.Bucket:
    return staging.Bucket(job, "sagemaker", "output_path", "s3://BUCKET/PATH")


def code_prefix(job: Job) -> str:
    return f"{bucket(job).uri}/{staging.digest(job)}/"


def folder(job: Job, mount: Mount, uri: str) -> str:
    if split_uri(uri)[0] != "s3":
        raise unmountable(uri, "s3://BUCKET/PATH")
    if len(uri) > _LONGEST_URI or not uri.isprintable():
        raise BadValue(f"a URI takes one line of at most {_LONGEST_URI:,} characters")
    alike = _first_variables(job, mount.writable)
    if mount.writable:
        if alike[0] != mount.variable:
            raise BadValue(f"it syncs one writable folder, and {alike[0]} is that one")
        return mount.path or "/opt/ml/checkpoints"
    if mount.variable not in alike:
        ours = ", and the code takes one" if job.ship_code else ""
        raise BadValue(f"a job has at most {_MOST_CHANNELS} channels{ours}")
    if len(mount.variable) > _LONGEST_NAME:
        raise BadValue(f"a channel's name has at most {_LONGEST_NAME} characters")
    return f"/opt/ml/input/data/{mount.variable}"


@lru_cache(maxsize=2)
def _first_variables(job: Job, writable: bool) -> list[str]:
    alike = [mount.variable for mount in job.mounts if mount.writable == writable]
    return alike[: _MOST_CHANNELS - job.ship_code]


def channels(plan: Plan) -> list[tuple[str, str]]:
    """Return the name and S3 prefix of each read-only mount.

    The prefix ends in a slash, or `data` would also take in `data-old`.
    """
    return [
        (mount.variable, uri.rstrip("/") + "/")
        for mount, uri, _ in plan.mounts
        if not mount.writable
    ]


def checkpoints(plan: Plan) -> dict[str, str | None] | None:
    synced = (
        {"S3Uri": uri, "LocalPath": folder} for mount, uri, folder in plan.mounts if mount.writable
    )
    return next(synced, None)
