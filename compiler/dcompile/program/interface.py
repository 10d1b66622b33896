"""The arguments that a script declares, and the syntax tree in which its readers find them."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from dcompile.diagnostics.positions import Place, Source

_Node = TypeVar("_Node", bound=ast.AST)
_LEAVES = (ast.Name, ast.Constant)

MANY = 10**9
# What `literal` returns for an expression that has to be run.
COMPUTED: Any = object()


class Unchecked(Exception):
    """Raised with the reason why a script's arguments cannot be known."""


class Parameter(NamedTuple):
    """An option, or a positional argument, which has no flags."""

    name: str
    flags: tuple[str, ...]
    place: Place
    least: int = 1
    most: int = 1
    required: bool = False
    # "int", "float", "str", or argparse's "bool". Any other conversion is None.
    kind: str | None = "str"
    choices: tuple[object, ...] | None = None
    # False if it is declared under a condition.
    always: bool = True
    # Whether a value that a later one replaces is never looked at.
    last_wins: bool = False


@dataclass(frozen=True, eq=False)
class Parser:
    """A closed set of parameters."""

    library: str
    place: Place
    options: Mapping[str, Parameter]
    positionals: tuple[Parameter, ...]
    required: tuple[Parameter, ...]
    abbreviates: bool


def parser_of(
    library: str, place: Place, parameters: list[Parameter], abbreviates: bool = False
) -> Parser:
    options = {flag: each for each in parameters for flag in each.flags}
    if len(options) < sum(len(each.flags) for each in parameters):
        raise Unchecked("it declares a flag twice")
    if any(flag[:1] != "-" or flag[1:2].isdigit() or "=" in flag for flag in options):
        raise Unchecked("it has a flag of an unusual form")
    positionals = tuple(each for each in parameters if not each.flags)
    required = tuple(each for each in parameters if each.flags and each.required and each.always)
    return Parser(library, place, options, positionals, required, abbreviates)


class Tree:
    """A script's syntax tree, with each node's parent, and its imports resolved."""

    def __init__(self, source: Source, module: ast.Module) -> None:
        self.source, self.module = source, module
        self.parents: dict[ast.AST, ast.AST] = {}
        self._by_kind: dict[type, list[Any]] = defaultdict(list)
        # One pass of ast.walk would cost as much as this, and give no parents.
        nodes: list[ast.AST] = [module]
        for node in nodes:
            self._by_kind[type(node)].append(node)
            for value in () if type(node) in _LEAVES else vars(node).values():
                for child in value if type(value) is list else (value,):
                    if isinstance(child, ast.AST):
                        self.parents[child] = node
                        nodes.append(child)
        self._imports = {
            each.asname: each.name for n in self.all(ast.Import) for each in n.names if each.asname
        }
        for node in self.all(ast.ImportFrom):
            origin = "." * node.level + (node.module or "")
            self._imports |= {a.asname or a.name: f"{origin}.{a.name}" for a in node.names}
        self._calls = [(self.dotted(call.func), call) for call in self.all(ast.Call)]

    def all(self, kind: type[_Node]) -> list[_Node]:
        return self._by_kind[kind]

    def dotted(self, node: ast.AST | None) -> str:
        """Return the full name of what an expression names, such as `argparse.ArgumentParser`."""
        if isinstance(node, ast.Attribute):
            return f"{self.dotted(node.value)}.{node.attr}"
        return self._imports.get(node.id, node.id) if isinstance(node, ast.Name) else ""

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for name, call in self._calls if name in names]

    def above(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def scope(self, node: ast.AST) -> ast.AST:
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
        return next((each for each in self.above(node) if isinstance(each, kinds)), self.module)

    def uses(self, name: str, scope: ast.AST | None = None) -> list[ast.Name]:
        found = (node for node in self.all(ast.Name) if node.id == name)
        return [node for node in found if scope is None or scope in self.above(node)]

    def call_of(self, node: ast.AST) -> ast.Call | None:
        """Return the call of this expression, if it is called."""
        parent = self.parents[node]
        return parent if isinstance(parent, ast.Call) and parent.func is node else None

    def is_reached(self, node: ast.AST, seen: tuple[ast.AST, ...] = ()) -> bool:
        """Return whether the module's top level leads to the node, through plain functions."""
        scope = self.scope(node)
        if not isinstance(scope, ast.FunctionDef) or scope in seen or len(seen) > 5:
            return scope is self.module
        calls = filter(None, map(self.call_of, self.uses(scope.name)))
        return any(self.is_reached(call, (*seen, scope)) for call in calls)

    def is_run_bare(self, name: str) -> bool:
        """Return whether the script calls this name, and never with arguments."""
        calls = list(filter(None, map(self.call_of, self.uses(name))))
        return any(map(self.is_reached, calls)) and not any(c.args or c.keywords for c in calls)

    def place(self, node: ast.expr | ast.stmt | ast.arg) -> Place:
        line = node.lineno - 1
        return Place(
            self.source, line, node.col_offset, (node.end_lineno or 1) - 1, node.end_col_offset or 0
        )


def literal(node: ast.AST | None, default: Any = None) -> Any:
    if node is None:
        return default
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return COMPUTED


def keywords(call: ast.Call) -> dict[str, ast.expr]:
    named = {each.arg: each.value for each in call.keywords if each.arg}
    if len(named) < len(call.keywords) or any(isinstance(a, ast.Starred) for a in call.args):
        raise Unchecked(f"line {call.lineno} unpacks its arguments")
    return named


def texts(nodes: list[ast.expr]) -> tuple[str, ...]:
    values = tuple(map(literal, nodes))
    if not all(isinstance(value, str) and value for value in values):
        raise Unchecked(f"line {nodes[0].lineno} computes a flag's name")
    return values


def choices_of(node: ast.AST | None) -> tuple[object, ...] | None:
    value = literal(node)
    if isinstance(value, set):
        return tuple(sorted(value, key=str))
    return tuple(value) if isinstance(value, list | tuple) and value else None
