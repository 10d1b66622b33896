"""Compile a job under a submission's ID, and lay out the files that its commands read."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
from dataclasses import replace
from pathlib import Path

from dcompile.config.load import Loaded
from dcompile.diagnostics.display import CompileError
from dcompile.job import Job
from dcompile.pipeline import Compiler, Outcome
from dcompile.submission.jobs import ARCHIVE, ID_LABEL, Facts, Request

# Without vowels, so that no word is formed.
_LETTERS = "bcdfghjkmnpqrstvwxz23456789"
_SUFFIX = 6
_LONGEST_LABEL = 63
# Every target takes a name of this length.
_ALWAYS_FITS = 32


class Requests:
    """Makes the requests for one target. With no `scratch` folder, it writes no file."""

    def __init__(self, compiler: Compiler, target: str, scratch: Path | None) -> None:
        self.compiler, self.target, self.scratch = compiler, target, scratch

    def new_id(self, loaded: Loaded) -> str:
        """Return the job's name and a random suffix. The name is cut only if it has to be."""
        assert loaded.job
        name = loaded.job.name
        suffix = "-" + "".join(secrets.choice(_LETTERS) for _ in range(_SUFFIX))
        whole = name + suffix
        if len(whole) <= _ALWAYS_FITS or (
            len(whole) <= _LONGEST_LABEL and self._compile(loaded, whole).plans
        ):
            return whole
        room = min(_LONGEST_LABEL, max(_ALWAYS_FITS, len(name))) - len(suffix)
        return name[:room].rstrip("-_.") + suffix

    def fingerprint(self, loaded: Loaded, place: Facts) -> str:
        """Return a hash that is equal for two submissions of the same job to the same place."""
        assert loaded.job
        # A fixed output folder keeps the working folder out of the paths in the files.
        files = self.compiler.compile_loaded(loaded, [self.target], loaded.job.folder).files
        code = loaded.job.snapshot.digest if loaded.job.snapshot else None
        return hashlib.sha256(json.dumps([files, code, place], sort_keys=True).encode()).hexdigest()

    def request(self, loaded: Loaded, id_: str) -> Request:
        """Return the request, whose folder is valid until the next call. Raises CompileError."""
        outcome = self._compile(loaded, id_)
        if self.target not in outcome.plans:
            raise CompileError([each for each in outcome.diagnostics if each.severity == "error"])
        plan, bundle = outcome.plans[self.target], outcome.bundles[self.target]
        if self.scratch is None:
            return Request(plan, bundle, Path(), os.environ)
        # Jobs with the same code share a folder. It is as deep as the one that they were compiled
        # for, so relative paths hold.
        snapshot = plan.job.snapshot
        folder = self.scratch / self.target / (snapshot.digest if snapshot else "files")
        if not folder.exists():
            folder.mkdir(parents=True)
            for upload in bundle.uploads:
                if upload.snapshot and upload.destination:
                    upload.snapshot.write_archive(folder / ARCHIVE)
                elif upload.snapshot:
                    upload.snapshot.copy_to(folder / "code")
        for name, text in outcome.files[self.target].items():
            (folder / name).write_bytes(text.encode())
        return Request(plan, bundle, folder, os.environ)

    def _compile(self, loaded: Loaded, id_: str) -> Outcome:
        def renamed(job: Job) -> Job:
            return replace(job, name=id_, submission=id_, labels={**job.labels, ID_LABEL: id_})

        assert loaded.job
        as_submitted = loaded._replace(job=loaded.job.everywhere(renamed))
        return self.compiler.compile_loaded(as_submitted, [self.target], self.scratch)
