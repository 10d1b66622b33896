"""Find the part of `local`, or of a target's section, that the command line does not overrule."""

from __future__ import annotations

from dcompile.config.compose.composed import Composed, referenced_values
from dcompile.config.yaml.nodes import Node
from dcompile.diagnostics.problems import Key


class CommandLine:
    """The keys that the command line sets or deletes, at the job's top level or under a role."""

    def __init__(self, composed: Composed, scopes: list[Key], args_style: str) -> None:
        self._args_style = args_style
        # For each dotted key, whether it is removed with all that lies under it.
        self._given: dict[str, bool] = {}
        # The keys whose whole value is a reference to a value that the command line sets.
        self._referring: set[str] = set()
        for scope in scopes:
            prefix = "".join(f"{step}." for step in scope)
            for key, node in (composed.root.find(scope) or composed.root).leaves():
                if is_given(node):
                    self._given[self._name(key)] = node.value is None
                elif node.via and is_given(node.origin()):
                    self._referring.add(self._name(key))
            deleted = (key for key in composed.deleted if key.startswith(prefix))
            self._given |= {self._name((key.removeprefix(prefix),)): True for key in deleted}

    def remainder(self, section: Node, key: Key = ()) -> Node | None:
        """Return the section without the values that the command line overrules."""
        if not (isinstance(section.value, dict) and section.value):
            is_overruled = self._overrules(self._name(key), section) and not is_given(section)
            return None if is_overruled else section
        kept = {name: self.remainder(node, (*key, name)) for name, node in section.value.items()}
        left = {name: node for name, node in kept.items() if node}
        return section.holding(left) if left else None

    def _overrules(self, name: str, node: Node) -> bool:
        # A local value that itself uses the override has already taken it into account.
        if name in self._referring and not any(map(is_given, referenced_values(node))):
            return True
        return any(
            given == name
            # A list of arguments has no names, so it replaces a mapping whole.
            or (name.startswith(f"{given}.") and (removes or given == "args"))
            or (given.startswith(f"{name}.") and node.value is None)
            for given, removes in self._given.items()
        )

    def _name(self, key: Key) -> str:
        """Return the dotted key, with one spelling for `steps` and `--steps`, or `+steps`."""
        name = ".".join(map(str, key))
        if not name.startswith("args."):
            return name
        name = name.removeprefix("args.")
        bare = name.lstrip("+") if self._args_style == "hydra" else name.removeprefix("--")
        return f"args.{bare}"


def is_given(node: Node) -> bool:
    """Return whether the command line set the value, or an item of the list."""
    items = node.value if isinstance(node.value, list) else ()
    return any(each.place.source.path is None for each in (node, *items))
