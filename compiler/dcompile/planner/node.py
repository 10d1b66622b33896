"""The one place that writes a node's script: wiring, variables, setup, launcher, command."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from dcompile import frameworks
from dcompile.job import Job
from dcompile.plan import Launch, Offer
from dcompile.script import Code, Exec, Script, Step, export
from dcompile.shell import read_shell
from dcompile.words import Word, join, literal, parse_word, quote, text_in, variables_in


def node_script(job: Job, offer: Offer, role: str, launch: Launch) -> tuple[dict[str, str], Script]:
    """The variables for the platform to set, and the script for it to start."""
    wiring = offer.wiring(role)
    known = {"NNODES": str(job.nodes)}
    if not offer.uneven:
        known["NPROC_PER_NODE"] = str(job.processes)
    as_word = partial(parse_word, variables=frameworks.variables(job), known=known)
    late = set(frameworks.framework(job.framework).PROCESS_VARIABLES if launch.launcher else ())

    ours = {**known, **wiring.env, **launch.env}
    words = {name: as_word(value) for name, value in job.env.items()}
    words |= {name: (value,) for name, value in ours.items() if name not in words}
    env = _carried(words, offer)
    exports = {name: word for name, word in words.items() if name not in env}
    early = [export(name, word) for name, word in exports.items() if not variables_in(word)]
    wired = {name: word for name, word in exports.items() if variables_in(word)}

    node: list[Step] = [*early, *wiring.steps]
    node += [export(name, word) for name, word in wired.items() if not variables_in(word) & late]
    if job.workdir and not offer.sets_workdir:
        node.append(f"cd {quote(job.workdir)}")
    node += setup_steps(job)
    process: list[Step] = [*launch.each]
    process += [export(name, word) for name, word in wired.items() if variables_in(word) & late]
    process += _command(job, as_word)

    if launch.launcher:
        command = Script(tuple(process), job.shell).as_command(unavailable=late)
        process = [Exec(launch.launcher((*literal(*offer.process_prefix), *command)))]
    return env, Script(_in_sequence(node, process), job.shell)


def setup_steps(job: Job) -> list[Step]:
    return [Code(line.text.rstrip()) for line in job.setup if line.text.strip()]


def _carried(words: Mapping[str, Word], offer: Offer) -> dict[str, str]:
    """The variables that the platform can set as they are. The script exports the others."""
    texts = ((name, text_in(word)) for name, word in words.items())
    carried = [(name, text) for name, text in texts if text is not None and offer.carries(text)]
    return dict(carried[: offer.max_env])


def _command(job: Job, as_word: Callable[[str], Word]) -> list[Step]:
    args = tuple(as_word(arg.text) for arg in job.args)
    if not isinstance(job.command, str):
        return [Exec(((*map(as_word, job.command), *args),))]
    line, code = job.command.strip(), read_shell(job.command)
    if code.argv:
        return [Exec(((*literal(*code.argv), *args),))]
    if code.is_program and not line.startswith("#"):
        line = f"exec {line}"  # so that signals reach the program
    if args and code.uses_args:
        return [f"set -- {join(args)}", Code(line)]
    return [Code(f"{line} {join(args)}" if args else line)]


def _in_sequence(node: list[Step], process: list[Step]) -> tuple[Step, ...]:
    """A failure in the node's steps ends the script. The command runs as the user's shell would."""
    if all(isinstance(step, str) and step.startswith("export ") for step in node):
        return (*node, *process)
    relaxed = ["set +e"] if isinstance(process[-1], Code) else []
    return ("set -e", *node, *relaxed, *process)
