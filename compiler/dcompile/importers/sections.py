"""Move what works on one platform alone into that platform's section."""

from __future__ import annotations

import re
from collections.abc import Callable

from dcompile.config.schema.targets import target_tables
from dcompile.manifest.draft import Data, JobDraft
from dcompile.rules.other_platform import cloud_of
from dcompile.shell.analysis.variables import mentioned
from dcompile.values.images import is_file


def with_own_section(job: Data, draft: JobDraft) -> Data:
    if not draft.target or not draft.pools:
        return job
    job, table = dict(job), target_tables()[draft.target]
    section = dict(job.get(draft.target, {}))

    def is_own(text: str) -> bool:
        uses_one = table.variables and re.search(rf"\$\{{?({table.variables})\b", text)
        return bool(uses_one or cloud_of(text))

    def is_own_line(line: str) -> bool:
        return is_own(line) or bool(table.setup and re.search(table.setup, line))

    if is_file(job.get("image", "")):
        section["image"] = job.pop("image")
    env = job.get("env", {})
    own = {name: value for name, value in env.items() if is_own(f"{name}={value}")}
    # A role's `env` says how it differs from the job's, and the section would win over that.
    own = {n: v for n, v in own.items() if all(n not in r.get("env", {}) for r in _roles(job))}
    job["env"] = {name: value for name, value in env.items() if name not in own}
    section["env"] = own | section.get("env", {})
    lines = job.get("setup", [])
    if (portable := _portable(lines, is_own_line, job)) != lines:
        section["setup"], job["setup"] = lines, portable
    return job | {draft.target: {name: value for name, value in section.items() if value}}


def _roles(job: Data) -> list[Data]:
    return list(job.get("roles", {}).values())


def _portable(lines: list[str], is_own: Callable[[str], bool], job: Data) -> list[str]:
    """Return the lines that other platforms can run. A section's `setup` replaces the job's."""
    lost: set[str] = set()
    kept = []
    for line in lines:
        if is_own(line) or mentioned(line) & lost:
            lost |= set(re.findall(r"\b(\w+)=", line))
        else:
            kept.append(line)
    # Without a variable that the command needs, another target had better warn of the whole line.
    return lines if lost & mentioned(str((job.get("command"), job.get("args")))) else kept
