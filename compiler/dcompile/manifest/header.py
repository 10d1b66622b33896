"""The comment that opens each generated file."""

from __future__ import annotations

from dcompile.job import Job
from dcompile.manifest.bundle import Bundle, Header, Submit
from dcompile.manifest.render import comment
from dcompile.shell.words import join
from dcompile.values.generated import GENERATED


def with_header(text: str, header: Header, job: Job, bundle: Bundle) -> str:
    """Put the comment at the top of the text, or under the `#!` line of a script."""
    usage = header.usage.format(command=_command_line(bundle.submit))
    lines = [f"{GENERATED} {job.origin}. Edit that file, not this one.", *usage.split("\n")]
    lines += [f"Swept: {', '.join(job.swept)}"] if job.swept else []
    if not job.submission:
        lines += (
            f"It needs the code at {upload.destination}, which dcompile submit uploads."
            for upload in bundle.uploads
            if upload.destination
        )
    if header.description and job.description:
        lines += ["", *job.description.splitlines()]
    if header.labels and job.labels:
        lines.append(
            "Labels: " + ", ".join(f"{name}={value}" for name, value in job.labels.items())
        )
    start = text.index("\n") + 1 if text.startswith("#!") else 0
    return text[:start] + comment(*lines) + text[start:]


def _command_line(submit: Submit) -> str:
    if not submit.bearer_token:
        return join(submit.argv)
    program, *rest = submit.argv
    return (
        f'{program} -H "Authorization: Bearer $({join(submit.bearer_token)})" \\\n    {join(rest)}'
    )
