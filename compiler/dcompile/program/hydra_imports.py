"""Look through what a Hydra program imports for code that adds configs. Nothing is imported."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dcompile.diagnostics.display import display_path
from dcompile.diagnostics.positions import Source

REGISTERS = re.compile(r"ConfigStore|hydra_zen|SearchPathPlugin|register_\w*(config|schema|plugin)")
_IMPORT = re.compile(
    r"(?m)^[ \t]*(?:from[ \t]+(\.|\w+)[\w.]*[ \t]+import\b|import[ \t]+([^#;\n]+))"
)
# These add no option to a program's groups.
_LIBRARIES = frozenset(
    "accelerate datasets deepspeed dotenv einops flax hydra jax lightning lightning_utilities "
    "matplotlib mlflow numpy omegaconf optax pandas peft PIL pytorch_lightning rich rootutils "
    "safetensors scipy sklearn tensorflow timm torch torchaudio torchmetrics torchvision tqdm "
    "transformers typing_extensions wandb yaml".split()
)
_MOST_FILES, _LARGEST = 500, 512 * 1024


class Imports(NamedTuple):
    """A file of the program that adds configs, and a module that could not be looked through."""

    registering: str | None = None
    unread: str | None = None


def imports_of(script: Source, allows: Callable[[Path], bool]) -> Imports:
    assert script.path
    folder = script.path.parent
    waiting = list(_names(script.text, relative=folder.name))
    seen, unread, count = {*sys.stdlib_module_names, *_LIBRARIES}, None, 0
    for name in waiting:
        if name in seen:
            continue
        seen.add(name)
        files = list(islice(_files(folder, name), _MOST_FILES + 1))
        count += len(files)
        if count > _MOST_FILES:
            return Imports(unread=name)
        texts = {path: _text(path) if allows(path) else None for path in files}
        unread = unread or (name if not texts or None in texts.values() else None)
        for path, text in texts.items():
            if REGISTERS.search(text or ""):
                return Imports(registering=display_path(path))
            waiting += _names(text or "", relative=name)
    return Imports(unread=unread)


def _names(text: str, relative: str) -> Iterator[str]:
    """Yield the top-level name of each module that the code imports."""
    for origin, listed in _IMPORT.findall(text):
        yield from re.findall(r"(?:\A|,)\s*(\w+)", listed)
        if origin:
            yield relative if origin == "." else origin


def _files(folder: Path, name: str) -> Iterator[Path]:
    """Yield the files of a module or a whole package, beside the script or just above it."""
    for each in (folder, folder / "src", folder.parent, folder.parent / "src"):
        if os.path.isfile(each / f"{name}.py"):
            yield each / f"{name}.py"
        for parent, _, names in os.walk(each / name):
            yield from (Path(parent, file) for file in sorted(names) if file.endswith(".py"))


def _text(path: Path) -> str | None:
    try:
        is_readable = path.is_file() and path.stat().st_size <= _LARGEST
        return path.read_text("utf-8", "replace") if is_readable else None
    except OSError:
        return None
