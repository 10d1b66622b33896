"""Read a user's shell code just far enough to see its commands. It is never run or rewritten."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile

from dcompile import limits
from dcompile.patterns import lazy

KEYWORDS = frozenset(
    ("!", "{", "}", "if", "then", "elif", "else", "fi", "do", "done", "while", "until", "time")
)
# Only a shell can run these as the user means them.
_BUILTINS = frozenset(
    ". : [ [[ alias break builtin case cd command continue declare echo eval exec exit export for "
    "function kill let local printf pwd read readonly return select set shift shopt source test "
    "trap type ulimit umask unset wait".split()
)
ASSIGNMENT = lazy(r"[A-Za-z_][A-Za-z0-9_]*\+?=")

_JOINING = ("&&", "||", "|")
_SPACE = lazy(r"(?:[ \t]|\\\n)+")
_HEREDOC = lazy(r"<<(-?)[ \t]*((?:'[^']*'|\"[^\"]*\"|[^\s;&|<>()'\"])+)")
_REDIRECT = lazy(r"[0-9]{0,2}(?:<<<|&>>?|>>|[<>][&|]?)(?!\()")
_OPERATOR = lazy(r"&&|\|\||\|&|[;&|()\n]")
_LITERAL = lazy(r"[^ \t\n;&|()<>'\"`\\$]+")
_IN_DOUBLE_QUOTES = lazy(r'[^"`\\$]+')
_FUNCTION = lazy(r"(?:function +[\w:.-]+ *(?:\(\))?|[\w:.-]+ *\(\))\s*(?=\{)")
_CLOSED = {
    "'": lazy(r"'([^']*)'"),
    "`": lazy(r"`((?:[^`\\]|\\.)*)`", re.DOTALL),
    "$'": lazy(r"\$'((?:[^'\\]|\\.)*)'", re.DOTALL),
}


@dataclass(eq=False, repr=False)
class ShellCode:
    """What a scan of some shell code found."""

    commands: list[list[str]] = field(default_factory=list)  # their words, unquoted
    simple: bool = True  # one command, which more words could follow
    literal: bool = True  # nothing in it expands or redirects
    uses_args: bool = False
    fault: str | None = None

    @property
    def argv(self) -> list[str] | None:
        """The words, where running them without a shell does the same."""
        return self.commands[0] if self.literal and self.is_program else None

    @property
    def is_program(self) -> bool:
        return self.simple and len(self.commands) == 1 and not needs_shell(self.commands[0][0])


def needs_shell(first_word: str) -> bool:
    return first_word in KEYWORDS or first_word in _BUILTINS or bool(ASSIGNMENT.match(first_word))


class _Fault(Exception):
    pass


@lru_cache(maxsize=256)
def read_shell(text: str) -> ShellCode:
    scanner = Scanner(text.rstrip())
    try:
        scanner.commands(0)
        _check_pairs(scanner.code.commands)
    except _Fault as fault:
        scanner.code.fault, scanner.code.simple = str(fault), False
    return scanner.code


def _check_pairs(commands: list[list[str]]) -> None:
    keywords = Counter(
        word for words in commands for word in takewhile(KEYWORDS.__contains__, words)
    )
    # The patterns of a `case` look like commands, and `for x do` hides its keyword.
    if any("case" in words[:2] or "do" in words[1:] for words in commands):
        return
    for opening, closing in (("if", "fi"), ("do", "done")):
        if keywords[opening] != keywords[closing]:
            raise _Fault(f"each `{opening}` needs one `{closing}`")


class Scanner:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.code = ShellCode()
        self.in_function = False
        self.has_case = bool(re.search(r"\bcase\s", text))
        self.heredocs: list[tuple[str, str]] = []

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def commands(self, depth: int) -> None:
        """Up to the end, or for `depth` above 0 up to the closing parenthesis."""
        if depth > limits.DEPTH:
            raise _Fault("it nests too deeply")
        words: list[str] = []
        operator, opened = ";", 0  # the last one, if no word has come since
        while self.take(_SPACE) or self.at < len(self.text):
            start = self.at
            if start == len(self.text) or self.punctuation(depth):
                operator = operator if self.text[start : start + 1] in ("", "#") else ""
            elif found := self.take(_OPERATOR):
                opened += (found[0] == "(") - (found[0] == ")")
                if depth and opened < 0:
                    return
                operator, words = self.operator(found[0], operator, opened), []
                self.end_command(found[0], depth)
            else:
                operator = ""
                self.next_word(words, depth)
        if (depth or opened > 0) and not self.has_case:
            raise _Fault("a parenthesis is never closed")
        if operator in _JOINING:
            raise _Fault(f"it ends with {operator}")

    def operator(self, new: str, last: str, opened: int) -> str:
        if new in _JOINING and last not in ("", ")"):
            raise _Fault(f"{new} has no command before it; end the line above with it")
        if opened < 0 and not self.has_case:
            raise _Fault("a ) closes nothing")
        return last if new == "\n" and last in _JOINING else new

    def next_word(self, words: list[str], depth: int) -> None:
        if not words and self.take(_FUNCTION):
            self.in_function, self.code.simple = True, False
        words.append(self.word(depth))
        self.in_function &= words != ["}"]
        if len(words) == 1 and not depth:
            self.code.commands.append(words)

    def punctuation(self, depth: int) -> bool:
        """Pass over a comment, a redirection or a test."""
        if self.text[self.at] == "#":
            self.at = self.line_end()
            self.code.simple &= bool(depth) or not self.code.commands
        elif self.brackets():
            self.code.simple = False
        elif not self.text.startswith("<<<", self.at) and (found := self.take(_HEREDOC)):
            self.heredocs.append((found[1], re.sub(r"['\"\\]", "", found[2])))
            self.code.simple = False
        elif self.take(_REDIRECT):
            self.take(_SPACE)
            if self.take(_OPERATOR) or self.at == len(self.text):
                raise _Fault("a < or > has no file after it")
            self.word(depth)
            self.code.literal = False
        else:
            return False
        return True

    def brackets(self) -> bool:
        """Pass over [[ ... ]] or (( ... )), in which operators mean something else."""
        closing = {"[[": "]]", "((": "))"}.get(self.text[self.at : self.at + 2])
        end = self.text.find(closing, self.at, self.at + 2000) if closing else -1
        self.at = end + 2 if end > 0 else self.at
        return end > 0

    def end_command(self, operator: str, depth: int) -> None:
        if not depth and (operator != "\n" or self.code.commands):
            self.code.simple = False
        while operator == "\n" and self.heredocs:
            self.skip_heredoc(*self.heredocs.pop(0))

    def line_end(self) -> int:
        end = self.text.find("\n", self.at)
        return len(self.text) if end < 0 else end

    def skip_heredoc(self, dash: str, delimiter: str) -> None:
        while self.at < len(self.text):
            end = self.line_end()
            line, self.at = self.text[self.at : end], min(end + 1, len(self.text))
            if (line.lstrip("\t") if dash else line) == delimiter:
                return
        raise _Fault(f"no line of its own ends the here-document {delimiter[:40]}")

    def word(self, depth: int) -> str:
        if self.text.startswith("\\ ", self.at):
            raise _Fault("a \\ is followed by a space, so it does not continue the line")
        pieces: list[str] = []
        while (piece := self.piece(depth, pieces)) is not None:
            pieces.append(piece)
        return "".join(pieces)

    def piece(self, depth: int, before: list[str]) -> str | None:
        start, ahead = self.at, self.text[self.at : self.at + 2]
        if found := self.take(_LITERAL):
            self.code.literal &= not re.search(r"[*?\[{~]", found[0])
            return found[0]
        if ahead[:1] == "'":
            return self.closed("'")
        if ahead[:1] == '"':
            return self.double_quoted(depth)
        if ahead[:1] == "\\":
            return self.escape(None)
        is_array = ahead[:1] == "(" and before[-1:] and before[-1].endswith("=")
        if is_array or ahead in ("<(", ">("):
            self.at += 1 if is_array else 2
            self.commands(depth + 1)
        elif ahead == "$'":
            self.closed("$'")
        elif ahead[:1] in ("$", "`"):
            self.expansion(depth)
        else:
            return None
        self.code.literal = False
        return self.text[start : self.at]

    def closed(self, opening: str) -> str:
        if found := self.take(_CLOSED[opening]):
            return found[1]
        raise _Fault(f"a {opening[-1]} is never closed")

    def escape(self, only: str | None) -> str:
        character = self.text[self.at + 1 : self.at + 2]
        if not character:
            raise _Fault("it ends with a \\")
        self.at += 2
        if character == "\n":
            return ""
        return character if only is None or character in only else "\\" + character

    def expansion(self, depth: int) -> None:
        if self.text[self.at] == "`":
            self.closed("`")
        elif self.text.startswith("$(", self.at):
            self.at += 1
            if not self.brackets():
                self.at += 1
                self.commands(depth + 1)
        elif self.text.startswith("${", self.at):
            self.at = self.text.find("}", self.at) + 1
            if not self.at:
                raise _Fault("a ${ is never closed")
        else:
            self.at += 1

    def double_quoted(self, depth: int) -> str:
        self.at += 1
        pieces = []
        while not self.text.startswith('"', self.at):
            start = self.at
            if start == len(self.text):
                raise _Fault('a " is never closed')
            if self.text[start] == "\\":
                pieces.append(self.escape('"$`\\'))
                continue
            # Unquoted, it would split the words. In a function, it is the function's.
            if self.text.startswith(("$@", "${@"), start) and not self.in_function:
                self.code.uses_args = True
            if not self.take(_IN_DOUBLE_QUOTES):
                self.expansion(depth)
                self.code.literal = False
            pieces.append(self.text[start : self.at])
        self.at += 1
        return "".join(pieces)
