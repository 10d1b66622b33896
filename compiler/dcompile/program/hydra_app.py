"""Compose a `@hydra.main` program's own config, and check the job's overrides against it."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dcompile.config.compose.entries import Entry, as_choice, read_entries
from dcompile.config.compose.files import ConfigFile, SearchPath, absolute
from dcompile.config.compose.layers import flat_layers
from dcompile.config.compose.merge import Merger
from dcompile.config.compose.overrides import parse_override
from dcompile.config.yaml.nodes import MISSING, Node
from dcompile.diagnostics.problems import Problem
from dcompile.diagnostics.wording import choose_from, closest, shown
from dcompile.program.arguments import RULE
from dcompile.program.calls import Known, Word
from dcompile.program.interface import Tree, Unchecked, keywords, literal

CONSTRUCTOR = "hydra.main"
_OWN_FLAGS = (
    "help hydra-help version cfg resolve package run multirun shell-completion config-path "
    "config-name config-dir experimental-rerun info"
).split()
_OVERRIDE = re.compile(r"(~|\+\+|\+|)([\w./-]+)(@[\w.]*)?(?:=(.*))?", re.DOTALL)
_IN_CODE = re.compile(r"ConfigStore|hydra_zen|SearchPathPlugin|register_\w*(config|schema|plugin)")


class HydraApp:
    """A program's folder of configs, and what has been composed from it."""

    library = "Hydra"

    def __init__(self, tree: Tree, roots: tuple[Path, ...]) -> None:
        made, *others = tree.calls(CONSTRUCTOR)
        function = tree.parents[made]
        given = dict(zip(("config_path", "config_name"), made.args, strict=False)) | keywords(made)
        folder, name = (literal(given.get(key)) for key in ("config_path", "config_name"))
        if others or not (
            isinstance(function, ast.FunctionDef) and tree.is_run_bare(function.name)
        ):
            raise Unchecked("it does not simply call one @hydra.main function")
        if not (isinstance(folder, str) and isinstance(name, str)) or "://" in folder:
            raise Unchecked("@hydra.main does not name a folder and a config")
        if _IN_CODE.search(tree.source.text):
            raise Unchecked("it adds configs in its code")
        assert tree.source.path
        self.place, self.name = tree.place(made), name
        self.files: dict[Path, ConfigFile] = {}
        self.folder = absolute(tree.source.path.parent / folder)
        self._search = SearchPath((self.folder,), roots, self.files)
        self._roots: dict[tuple[str, tuple[Entry, ...]], Node | None] = {}

    def check(self, script: Word, words: Sequence[Word]) -> list[Problem]:
        """Raises Unchecked or Refusal if the config that these words choose cannot be known."""
        name, overrides, found = self._without_flags(script, words)
        if found:
            return found
        choices, values = [], []
        for word in overrides:
            if not (shape := _OVERRIDE.fullmatch(word.text)) or word.known is Known.NOTHING:
                raise Unchecked(f"{shown(word.text)} is not a plain override")
            if shape[2] == "hydra.searchpath":
                raise Unchecked("the job adds to its search path")
            if os.path.isdir(self.folder / shape[2]) and not (shape[4] or "").startswith("{"):
                choices.append(word)
            elif not re.match(r"hydra[./]", shape[2]):
                values.append((word, shape))
        self._main(name)
        # A group's last choice counts, unless the group is deleted.
        in_order = sorted(choices, key=lambda word: word.text.startswith("~"))
        last = {word.text.lstrip("+~").partition("=")[0]: word for word in in_order}
        if found := [problem for word in last.values() for problem in self._check_choice(word)]:
            return found
        return list(self._check_keys(script, self._compose(name, choices), values))

    def _without_flags(
        self, script: Word, words: Sequence[Word]
    ) -> tuple[str, list[Word], list[Problem]]:
        name, overrides, rest = self.name, [], iter(words)
        for word in rest:
            flag, _, value = word.text.partition("=")
            if flag in ("--config-name", "-cn"):
                name = value or next(rest, word).text
            elif not flag.startswith("-"):
                overrides.append(word)
            elif re.fullmatch(r"--[\w.-]+", flag) and not any(
                o.startswith(flag[2:]) for o in _OWN_FLAGS
            ):
                message = f"{script.text} is a Hydra program, which takes no flag such as {flag}"
                problem = word.problem(RULE, message, "set `args_style: hydra`")
                notes = (("it is declared here", self.place),)
                return name, [], [replace(problem, notes=notes)]
            else:
                raise Unchecked(f"the job gives it {flag}")
        return name, overrides, []

    def _check_choice(self, word: Word) -> Iterator[Problem]:
        group, _, option = word.text.lstrip("+").partition("=")
        group = group.partition("@")[0]
        options = self._search.options(group)
        is_plain = re.fullmatch(r"[\w.-]+", option) and option != "null" and group[0] != "~"
        if is_plain and options and not self._search.find(f"{group}/{option}"):
            message = f"the program's group {group} has no option {shown(option)}"
            problem = word.problem(RULE, message, choose_from(option, options))
            yield replace(problem, notes=(("its configs are named here", self.place),))

    def _compose(self, name: str, words: list[Word]) -> Node:
        choices = tuple(as_choice(parse_override(word.text), False) for word in words)
        if (name, choices) not in self._roots:
            self._roots[name, choices] = None
            self._roots[name, choices] = self._merged(self._main(name), choices)
        if not (root := self._roots[name, choices]):
            raise Unchecked("its config cannot be composed from its own folder")
        return root

    def _main(self, name: str) -> ConfigFile:
        path = self._search.find(name)
        if not path or "/" in name or not self._search.allows(path):
            raise Unchecked(f"its config {shown(name)} is not at the top of its folder")
        main = self._search.load(path)
        if main.body.find(("hydra", "searchpath")):
            raise Unchecked("its config adds to the search path")
        if not (main.defaults and isinstance(main.defaults.value, list)):
            return main
        # Hydra's own groups are in its package, and add none of the program's keys.
        own = [n for n in main.defaults.value if not re.search(r"[ '/]hydra/", str(n.as_text()))]
        return replace(main, defaults=main.defaults.holding(own))

    def _merged(self, main: ConfigFile, choices: tuple[Entry, ...]) -> Node | None:
        layers = flat_layers(main, read_entries(main.defaults, False), choices, self._search)
        if not layers:
            from dcompile.config.compose.defaults import list_layers  # Hydra is slow to import

            layers = list_layers(main, choices, self._search, False)
        merger = Merger(main.source.start())
        for file, package, _ in layers:
            merger.merge((file or main).body, package)
        is_sound = not merger.problems and not any((f or main).problems for f, _, _ in layers)
        return merger.root if is_sound else None

    def _check_keys(
        self, script: Word, root: Node, values: list[tuple[Word, re.Match[str]]]
    ) -> Iterator[Problem]:
        changed: list[str] = []
        for word, (sign, key, package, value) in ((w, shape.groups()) for w, shape in values):
            is_touched = any(
                f"{key}.".startswith(f"{c}.") or c.startswith(f"{key}.") for c in changed
            )
            changed += [key] if sign or (value or "").startswith(("{", "$")) else []
            node, steps = root, key.split(".")
            while steps and isinstance(node.value, dict) and steps[0] in node.value:
                node = node.value[steps.pop(0)]
            if is_touched or package or "/" in key or sign == "++":
                continue
            notes = (("the program's config has this", node.key_place or node.place),)
            if steps and isinstance(node.value, dict) and sign != "+" and not steps[0].isdigit():
                guess = closest(steps[0], node.value)
                known = key.removesuffix(".".join(steps))
                hint = f"did you mean {known}{guess}?" if guess else f"to add it, write +{key}"
                near = node.value[guess] if guess else node
                notes = ((notes[0][0], near.key_place or near.place),)
                message = f"the config of {script.text} has no key {key}"
                yield replace(word.problem(RULE, message, hint), notes=notes, at_key=True)
            elif not steps and sign == "+" and _is_set(node) and (value or "[")[0] not in "[{":
                message = f"the config of {script.text} has {key} already"
                problem = word.problem(RULE, message, "drop the +, or write ++")
                yield replace(problem, notes=notes, at_key=True)


def _is_set(node: Node) -> bool:
    return isinstance(node.value, str) and node.value != MISSING and "${" not in node.value
