"""Find the reader for a file, and read the file with it."""

from __future__ import annotations

from dataclasses import replace

from dcompile.config.manifests import target_of
from dcompile.config.yaml.reader import parse
from dcompile.diagnostics.positions import Source
from dcompile.diagnostics.problems import Refusal
from dcompile.importers import skypilot
from dcompile.importers.other_kinds import other_document, other_text
from dcompile.manifest.draft import JobDraft, OtherKind
from dcompile.manifest.fields import ReadLog
from dcompile.targets import TextReader, readers


def read_manifest(source: Source, log: ReadLog) -> JobDraft:
    """Return the draft of a manifest. Raises Refusal if it is broken, or is of another kind."""
    try:
        return _read(source, log)
    except OtherKind as other:
        *rest, last = (reader.READS for reader in (*readers().values(), skypilot))
        hint = f"import takes {'; '.join(rest)}; or {last}"
        raise Refusal(replace(other.problem, hint=hint)) from None


def _read(source: Source, log: ReadLog) -> JobDraft:
    for reader in readers().values():
        if isinstance(reader, TextReader) and reader.recognises(source):
            return reader.read_text(source, log)
    try:
        parsed = parse(source)
    except Refusal as refused:
        raise other_text(source) or refused from None
    if parsed.problems:
        raise Refusal(parsed.problems[0])
    if not parsed.documents:
        raise other_text(source) or OtherKind(source.start(), "the file is empty")
    if any(map(skypilot.is_task, parsed.documents)):
        return skypilot.read(parsed.documents, log)
    for document in parsed.documents:
        found = readers().get(target_of(document, for_import=True) or "")
        if found and not isinstance(found, TextReader):
            return found.read(parsed.documents, log)
    raise other_document(parsed.documents[0])
