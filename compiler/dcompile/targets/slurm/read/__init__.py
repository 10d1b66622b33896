"""Read a Slurm batch script. Nothing in it is run."""

from __future__ import annotations

import re

from dcompile.config.yaml.nodes import Node
from dcompile.diagnostics.positions import Source
from dcompile.diagnostics.problems import refusal
from dcompile.manifest.draft import JobDraft, PoolDraft, name_of_file
from dcompile.manifest.fields import Field, ReadLog
from dcompile.targets.slurm.read.directives import read_directives
from dcompile.targets.slurm.read.own import read_own
from dcompile.targets.slurm.read.script import read_script
from dcompile.targets.slurm.read.step import place_batch_container

READS = "a Slurm batch script"


def recognises(source: Source) -> bool:
    return bool(re.search(r"(?m)^#SBATCH\b", source.text))


def read_text(source: Source, log: ReadLog) -> JobDraft:
    if re.match(r"#!(?!.*\b(ba|da|z|k)?sh\b)", source.text):
        message = "this batch script is not for a shell of bash's kind"
        hint = "import one with the same #SBATCH lines that only starts this file"
        raise refusal("not-importable", source.start(), message, hint)
    root = Field(Node(None, source.start()), (), log)
    draft = JobDraft("slurm", root, {"name": name_of_file(source)}, framework="custom")
    draft.has_allocation = True
    pool = PoolDraft("node", 1, root, root)
    draft.pools.append(pool)
    allocation = read_directives(source, pool, draft)
    if not (log.may_be_ours and read_own(source, allocation, pool, draft)):
        read_script(source, allocation, pool, draft)
        place_batch_container(pool, draft)
    draft.needs_image = bool(pool.image)
    return draft
