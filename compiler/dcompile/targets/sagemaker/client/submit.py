"""Start a training job. Its name is its ID, so SageMaker itself refuses a second one."""

from __future__ import annotations

from collections.abc import Sequence

from dcompile.submission.calls import Call, PlatformError, Reply, Run, Step
from dcompile.submission.clouds import staged_archive
from dcompile.submission.jobs import ARCHIVE, Facts, Request, Submission
from dcompile.targets.common import split_uri
from dcompile.targets.sagemaker.client.aws import LOG_IN, aws, identity, training_job

# `--profile` makes aws ignore the credentials that these variables give.
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE")


def place(request: Request) -> Facts:
    region = request.plan.job.section("sagemaker").get("region")
    return {"region": region} if region else {}


def connect(request: Request, place: Facts, run: Run) -> Facts:
    pinned = _with_login(request, {"region": place.get("region") or _region(request, run)}, run)
    output = split_uri(request.plan.job.section("sagemaker")["output_path"])[1]
    staging = split_uri(archive)[1] if (archive := staged_archive(request)) else None
    if output != staging:
        _bucket_region(pinned, output, "output_path", run)
    region = staging and _bucket_region(pinned, staging, "staging", run)
    if region and region != pinned["region"]:
        message = f"the bucket {staging} is in {region}, and the job in {pinned['region']}"
        raise PlatformError(message, "set sagemaker.staging to a bucket in the job's region")
    return pinned


def _region(request: Request, run: Run) -> str:
    region = request.environ.get("AWS_REGION") or request.environ.get("AWS_DEFAULT_REGION")
    if region:
        return region
    reply = run(aws({}, "configure", "get", "region"))
    if reply.ok and reply.out.strip():
        return reply.out.strip()
    # For a setting that is absent, it exits with 1 and says nothing.
    if reply.status is None or reply.err.strip():
        reply.checked()
    hint = "set sagemaker.region, or run `aws configure set region REGION`"
    raise PlatformError("neither the job nor aws names a region", hint)


def _with_login(request: Request, place: Facts, run: Run) -> Facts:
    """Return the place with the account, and with the profile if the login comes from one."""
    named = request.environ.get("AWS_PROFILE") or request.environ.get("AWS_DEFAULT_PROFILE")
    by_profile = not any(map(request.environ.get, _CREDENTIALS))
    pinned = {**place, "profile": named or "default"} if by_profile else place
    reply = run(identity(pinned))
    # A machine with a role of its own has no profile at all.
    if "profile (default) could not be found" in reply.err:
        pinned, reply = place, run(identity(place))
    return {**pinned, "account": reply.checked(LOG_IN).mapping("Account")["Account"]}


def _bucket_region(place: Facts, bucket: str, key: str, run: Run) -> str | None:
    """Return the bucket's region, if aws tells it. Raises PlatformError if there is no bucket."""
    reply = run(aws(place, "s3api", "head-bucket", f"--bucket={bucket}"))
    if "(404)" in reply.err:
        raise PlatformError(f"there is no bucket {bucket}", f"create it, or set sagemaker.{key}")
    # One who may write under a prefix need not be allowed to list the bucket.
    if "(403)" in reply.err or not reply.checked().out.strip():
        return None
    region: str | None = reply.mapping().get("BucketRegion")
    return region


def describe(request: Request) -> Facts:
    return {"archive": staged_archive(request)}


def prepare(request: Request, place: Facts) -> Sequence[Step]:
    if not (archive := staged_archive(request)):
        return ()
    bucket, _, key = archive.removeprefix("s3://").partition("/")
    source = str(request.folder / ARCHIVE)
    copy = aws(place, "s3", "cp", source, archive, "--only-show-errors", timeout=3600)
    exists = aws(place, "s3api", "head-object", f"--bucket={bucket}", f"--key={key}")
    return (Step(copy, unless=exists, is_code=True),)


def create(request: Request, place: Facts) -> Call:
    # The flag overrides a name from a patch. If aws retries after a lost answer, it fails with
    # ResourceInUse, and `find` has the job.
    name = f"--training-job-name={request.id}"
    # Joined by an equals sign, aws would still ask for the flags that the file replaces.
    body = ("--cli-input-json", f"file://{request.folder / 'request.json'}")
    return aws(place, "sagemaker", "create-training-job", *body, name, timeout=300)


def created(reply: Reply) -> Facts:
    return _handle(reply.mapping())


def find(submission: Submission, run: Run) -> Facts | None:
    job = training_job(submission, run)
    return None if job is None else _handle(job)


def _handle(job: Facts) -> Facts:
    if "TrainingJobArn" not in job:
        raise PlatformError("SageMaker's answer names no job")
    return {"arn": job["TrainingJobArn"]}
