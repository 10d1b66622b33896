"""Print how the output folder differs from what the jobs render, for `build --check`."""

from __future__ import annotations

import difflib
import hashlib
import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from dcompile.config.yaml.reader import parse
from dcompile.diagnostics.credentials import credentials_in, masked
from dcompile.diagnostics.display import display_path
from dcompile.diagnostics.positions import Source
from dcompile.diagnostics.problems import Refusal
from dcompile.diagnostics.wording import counted
from dcompile.project.output import Drift, OutputFolder

_NEXT_ITEM = r'",\n +"'
_CONTINUATION = rf"(?<!\\)\\{{2,}}(?:n|{_NEXT_ITEM})"
_LINE_END = rf"\\n|{_NEXT_ITEM}"


def show_drift(
    folder: OutputFolder,
    files: Mapping[str, str],
    drift: Drift,
    jobs: int,
    credentials_of: Callable[[Collection[str]], list[str]],
) -> int:
    """Print the differences, and return the exit status. `credentials_of` takes names of jobs."""
    kinds = {"changed": drift.changed, "missing": drift.missing, "left over": drift.left_over}
    shown = {name.split("/")[-2] for name in (*drift.changed, *drift.missing) if "/" in name}
    known = set(credentials_of(shown))
    for kind, names in kinds.items():
        for name in names:
            path = display_path(folder.path(name))
            before, after = (folder.read(name) or b"").decode(errors="replace"), files.get(name, "")
            print(f"{kind}: {path}" + (" (it must be executable)" if before == after else ""))
            before, after = _without_code(before), _without_code(after)
            lines = difflib.unified_diff(_lines(before), _lines(after), path, path, lineterm="")
            secrets = {*known, *_credentials(before), *_credentials(after)}
            print(masked("".join(line + "\n" for line in lines), secrets), end="")
    print("".join(f"unlisted: {display_path(folder.path(n))}\n" for n in drift.unlisted), end="")
    counts = ", ".join(f"{len(names)} {kind}" for kind, names in kinds.items() if names)
    todo = [f"{counts}; run `dcompile build`"] if counts else []
    todo += [f"{len(drift.unlisted)} unlisted, to delete by hand"] if drift.unlisted else []
    summary = "; ".join(todo) or "up to date"
    print(f"{display_path(folder.root)}, from {counted(jobs, 'job')}: {summary}", file=sys.stderr)
    return int(bool(todo))


def _without_code(text: str) -> str:
    """Shorten each ConfigMap's part of the shipped code, which is base64, to its hash."""

    def short(found: re.Match[str]) -> str:
        return f"{found[1]}(shipped code, {hashlib.sha256(found[2].encode()).hexdigest()[:8]})"

    return re.sub(r'(?m)^(  part-[0-9]+: )"([A-Za-z0-9+/=]+)"', short, text)


def _lines(text: str) -> list[str]:
    return text.replace("\r", "^M").removesuffix("\n").split("\n") if text else []


def _credentials(text: str) -> list[str]:
    """Return a whole file's credentials, since the line that names one may not be in the diff."""
    # SageMaker's script is cut into the items of a list, and Azure ML's has its line ends escaped.
    joined = re.sub(_CONTINUATION, " ", text)
    forms: list[object] = [text, re.sub(_NEXT_ITEM, "", joined), re.sub(_LINE_END, "\n", joined)]
    with suppress(Refusal):
        forms += (document.as_text() for document in parse(Source(None, text)).documents)
    return credentials_in(forms)
