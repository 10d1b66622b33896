"""Find the keys and the values that may complete an override on a command line."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from dcompile.cli.commands import COMMANDS, command
from dcompile.config.compose.files import SUFFIXES, absolute
from dcompile.config.schema import schemas
from dcompile.config.workspace import Workspace
from dcompile.diagnostics.display import CompileError

# After the job, these take no other file, so even an empty word is an override.
_OF_ONE_JOB = ("run", "explain", "submit")


def completions(words: Sequence[str]) -> list[str]:
    """Return what may replace the last word. For bash, `=` is a word of its own."""
    *before, last = words
    name = before.pop(0) if before and before[0] in COMMANDS else None
    if last == "=":
        before, last = [*before, last], ""
    joined = before.pop(-2) + before.pop() if before[1:] and before[-1] == "=" else ""
    parser = argparse.ArgumentParser()
    command(name).add_arguments(parser)
    with_value = {
        flag for each in parser._actions if each.nargs != 0 for flag in each.option_strings
    }
    paths = (os.path.expanduser(each.strip("'\"").replace("\\", "")) for each in before)
    jobs = [w for w in paths if w.endswith(SUFFIXES) and os.path.isfile(w)]
    takes_overrides = any(action.dest == "words" for action in parser._actions)
    word = joined + last
    if not (jobs and takes_overrides and (word or name in _OF_ONE_JOB)):
        return []
    if before[-1] in with_value or word.startswith("-"):
        return []
    folders = [absolute(w) for flag, w in pairwise(before) if flag == "--config-dir"]
    try:
        found = _overrides(Workspace(folders), absolute(jobs[0]), word)
        return sorted({each[len(joined) :] for each in found if _is_plain(each[len(word) :])})
    except CompileError:
        return []


def _is_plain(text: str) -> bool:
    """Return whether a shell would take the text as it is, since a file may hold any name."""
    return all(letter.isalnum() or letter in "_-./=" for letter in text)


def _overrides(workspace: Workspace, job: Path, word: str) -> Iterator[str]:
    search, schema = workspace.search_path(job.parent), schemas.job_schema()
    key, equals, value = word.lstrip("+~").partition("=")
    if equals:
        own = schemas.at(schema, tuple(key.split(".")))
        switch = ["true", "false"] if "boolean" in schemas.types_of(own) else []
        values, typed = search.options(key) or own.get("enum", switch), value.rpartition(",")[2]
        yield from (word + each[len(typed) :] for each in values if each.startswith(typed))
        return
    stated = (steps for steps, _ in workspace.compose(job).root.leaves())
    known = (steps for steps, _ in schemas.keys_of(schema))
    for steps in (*stated, *known, *((group,) for group in search.groups())):
        names = [step for step in steps if isinstance(step, str)]
        if len(names) == len(steps) and "*" not in names:
            # One step at a time, as with folders.
            whole = ".".join(names) + "="
            step, dot, _ = whole[len(key) :].partition(".")
            is_mapping = schemas.types_of(schemas.at(schema, steps))[:1] == ["object"]
            if whole.startswith(key) and (dot or not is_mapping or search.options(whole[:-1])):
                yield word + step + dot
