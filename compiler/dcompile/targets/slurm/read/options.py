"""Split the words of sbatch or srun into options, as their getopt_long does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dcompile.targets.slurm.options import KNOWN, SWITCHES


def _letters(pairs: str) -> dict[str, str]:
    return {pair[0]: pair[2:] for pair in pairs.split()}


_OF_BOTH = _letters(
    "A:account B:extra-node-info c:cpus-per-task C:constraint d:dependency D:chdir e:error "
    "F:nodefile G:gpus H:hold i:input J:job-name k:no-kill L:licenses m:distribution M:clusters "
    "n:ntasks N:nodes o:output O:overcommit p:partition q:qos Q:quiet s:oversubscribe "
    "S:core-spec t:time v:verbose w:nodelist x:exclude"
)
OF_SBATCH = _OF_BOTH | _letters("a:array b:begin W:wait")
OF_SRUN = _OF_BOTH | _letters("K:kill-on-bad-exit l:label r:relative u:unbuffered W:wait")
_WITHOUT_VALUE = {
    *SWITCHES,
    *"quiet verbose parsable test-only get-user-env ignore-pbs exact overlap label".split(),
    *"unbuffered kill-on-bad-exit preserve-env pty container-writable container-readonly".split(),
    *(
        f"{no}container-{name}"
        for no in ("", "no-")
        for name in ("mount-home", "remap-root", "entrypoint")
    ),
}
_ALIASES = {"tasks-per-node": "ntasks-per-node", "cpu_bind": "cpu-bind", "workdir": "chdir"}

Options = dict[str, str | None]


def split_options(words: Sequence[str], letters: Mapping[str, str]) -> tuple[Options, int]:
    """Return the options by their long names, and the index of the first word after them."""
    found: Options = {}
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] != "-":
        word, at = words[at], at + 1
        if word == "--":
            break
        value: str | None
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            name, value = _in_full(name), value if equals else None
        else:
            # Switches may share a dash, as in -ul.
            while len(word) > 2 and word[2].isalpha() and _is_switch(letters.get(word[1]), letters):
                found[letters[word[1]]], word = None, "-" + word[2:]
            name, value = letters.get(word[1], word[1]), word[2:] or None
        if value is None and not _is_switch(name, letters) and at < len(words):
            value, at = words[at], at + 1
        found[name] = value
    return found, at


def _is_switch(name: str | None, letters: Mapping[str, str]) -> bool:
    return name in _WITHOUT_VALUE and not (name == "wait" and letters is OF_SRUN)


def _in_full(name: str) -> str:
    """Return the option that a name stands for. Any start of one will do, if no other shares it."""
    longer = {each for each in (*KNOWN, *_WITHOUT_VALUE) if each.startswith(name)}
    name = longer.pop() if len(longer) == 1 else name
    return _ALIASES.get(name, name)
