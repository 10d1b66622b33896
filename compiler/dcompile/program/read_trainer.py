"""Tell whether a script leaves the Hugging Face Trainer's precision to its command line."""

from __future__ import annotations

import ast
import re

from dcompile.program.interface import Tree

_ARGUMENTS = ("transformers.TrainingArguments", "transformers.Seq2SeqTrainingArguments")
# TRL's arguments, for one, turn bf16 on by default, and so may a script.
_SETS_PRECISION = re.compile(r"""(bf16|fp16)\w*["']|(bf16|fp16)\w*\s*(:|=(?!=))|\bsetattr\b""")


def has_defaults(tree: Tree) -> bool:
    """Return whether it parses transformers' own arguments, and sets no precision itself."""
    parsers = tree.calls("transformers.HfArgumentParser")
    if len(parsers) != 1 or _SETS_PRECISION.search(tree.source.text):
        return False
    parsing = [
        node for node in tree.all(ast.Attribute) if node.attr == "parse_args_into_dataclasses"
    ]
    calls = list(filter(None, map(tree.call_of, parsing)))
    is_plain = bool(calls) and not any(call.args or call.keywords for call in calls)
    return is_plain and any(tree.dotted(node) in _ARGUMENTS for node in ast.walk(parsers[0]))
