"""The output folder: what differs from the rendered files, and making it so.

A list of the files that were written decides what may be removed. It grows before any file is
written and shrinks after the last is removed, so a build that is cut short loses track of nothing.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dcompile.patterns import lazy
from dcompile.project.write import DRAFT_SUFFIX, is_script, write_file
from dcompile.targets.header import GENERATED

INDEX = ".dcompile-files"
_INDEX_HEADER = "# The files that `dcompile build` wrote, and may remove. Commit this with them.\n"
_ORIGIN = lazy(GENERATED + r" (.*)\. Edit that file")
_ENTRY = lazy(r"[a-z0-9]+/[a-z][a-z0-9-]*/[A-Za-z][\w.-]*")


@dataclass
class Drift:
    """By path under the output folder."""

    missing: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    left_over: list[str] = field(default_factory=list)
    # What stands where a file should go and is not ours to replace, and why.
    blocked: dict[str, str] = field(default_factory=dict)


class OutputFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._is_link: dict[str, bool] = {}
        index = self.read(INDEX) or b""
        # It comes from the repository, so nothing in it is trusted to stay inside the folder.
        self.listed = set(filter(_ENTRY.fullmatch, index.decode(errors="replace").splitlines()))

    def read(self, name: str) -> bytes | None:
        """None unless it is a plain file, reached without a link."""
        mode = self._mode(name)
        if mode is None or not stat.S_ISREG(mode):
            return None
        with open(f"{self.root}/{name}", "rb", buffering=0) as file:
            return file.read()

    def _mode(self, name: str) -> int | None:
        try:
            return None if self._link_above(name) else os.lstat(f"{self.root}/{name}").st_mode
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _link_above(self, name: str) -> str | None:
        folder = _folder(name)
        if folder and folder not in self._is_link:
            self._is_link[folder] = os.path.islink(f"{self.root}/{folder}")
        return (
            folder and (self._link_above(folder) or (folder if self._is_link[folder] else None))
        ) or None

    def _has_header(self, name: str) -> bool:
        return GENERATED.encode() in (self.read(name) or b"")[:200]

    def _is_ours(self, name: str) -> bool:
        """For replacing. JSON has no header, so the files beside it speak for it."""
        if name in self.listed or name == INDEX or self._has_header(name):
            return True
        folder = _folder(name)
        return name.endswith(".json") and any(
            self._has_header(f"{folder}/{n}") for n in os.listdir(self.root / folder)
        )

    def origins(self) -> set[str]:
        """The jobs' files that the listed files were made from."""
        headers = ((self.read(name) or b"")[:2000].decode(errors="replace") for name in self.listed)
        return {found[1] for header in headers if (found := _ORIGIN.search(header))}

    def compare(self, files: Mapping[str, str]) -> Drift:
        drift = Drift()
        for name, text in with_index(files).items():
            mode = self._mode(name)
            if link := self._link_above(name):
                drift.blocked[link] = "it is a link, which may lead out of the output folder"
            elif mode is None:
                drift.missing.append(name)
            elif not stat.S_ISREG(mode):
                drift.blocked[name] = "it is a link or a folder"
            elif self.read(name) == text.encode() and (mode & stat.S_IXUSR or not is_script(text)):
                continue
            elif self._is_ours(name):
                drift.changed.append(name)
            else:
                drift.blocked[name] = "dcompile did not write it"
        # A file that has lost its header has been taken over by someone else.
        gone = sorted(self.listed - files.keys())
        ours = [name for name in gone if self._has_header(name)]
        taken = {
            _folder(n) for n in set(gone) - set(ours) if not n.endswith(".json") and self._mode(n)
        }
        headless = [
            n
            for n in gone
            if n.endswith(".json") and _folder(n) not in taken and self.read(n) is not None
        ]
        drift.left_over = headless + ours
        return drift

    def apply(self, files: Mapping[str, str], drift: Drift) -> None:
        if not files.keys() <= self.listed:
            write_file(self.root / INDEX, _index(self.listed | files.keys()))
        for name in (*drift.missing, *drift.changed):
            if name != INDEX:
                write_file(self.root / name, files[name])
        for name in drift.left_over:
            (self.root / name).unlink(missing_ok=True)
        self._tidy(
            {_folder(name) for name in self.listed | files.keys() if not self._link_above(name)}
        )
        if self.read(INDEX) != _index(files).encode():
            write_file(self.root / INDEX, _index(files))

    def _tidy(self, folders: set[str]) -> None:
        """Remove the drafts of a build that was killed, then the folders that are empty."""
        for folder in ("", *folders, *{folder.partition("/")[0] for folder in folders}):
            with contextlib.suppress(OSError):
                names = os.listdir(self.root / folder)
                drafts = [name for name in names if name.endswith(DRAFT_SUFFIX)]
                for name in drafts:
                    (self.root / folder / name).unlink()
                if folder and drafts == names:
                    (self.root / folder).rmdir()


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _index(names: Iterable[str]) -> str:
    return _INDEX_HEADER + "".join(f"{name}\n" for name in sorted(names))


def with_index(files: Mapping[str, str]) -> dict[str, str]:
    return {**files, INDEX: _index(files)}


@contextlib.contextmanager
def one_build_at_a_time(project_file: Path) -> Iterator[None]:
    """Two at once would take each other's drafts for a killed build's."""
    with project_file.open("rb") as file:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield
