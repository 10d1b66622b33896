"""Split a hand-written batch script into `setup` and one node's command, or else keep it whole.

A batch script runs once, on the first node and outside any container. `setup` runs on every node.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dcompile.config.yaml.nodes import Node
from dcompile.diagnostics.positions import Source
from dcompile.diagnostics.problems import refusal
from dcompile.manifest.draft import JobDraft, PoolDraft
from dcompile.manifest.fields import Field
from dcompile.shell.analysis.commands import Command, renamed, top_level, with_head, without_unused
from dcompile.shell.analysis.foreign import LOGIN_PROFILES
from dcompile.shell.analysis.parsed import exported
from dcompile.shell.analysis.statements import plain_text
from dcompile.shell.analysis.variables import mentioned
from dcompile.shell.launchers import launcher_in
from dcompile.shell.parse import ASSIGNMENT, read_shell
from dcompile.shell.words import RESERVED, text_in
from dcompile.targets.slurm.read.directives import Allocation
from dcompile.targets.slurm.read.expand import Expander
from dcompile.targets.slurm.read.safety import DIFFERS, check_safety, check_words, programs_in
from dcompile.targets.slurm.read.step import Step, Unsafe, place_step, read_step

_NODES = r"scontrol +show +hostname|nodeset +-e"
_HEAD = (
    r'("?)(\$\(hostname\b[^)]*\)|`hostname\b[^`]*`'
    r"|\$\{?(HOSTNAME|SLURMD_NODENAME|SLURM_LAUNCH_NODE_IPADDR)\}?)\1"
)
_INLINE_HEAD = re.compile(
    r"(?<!\\)\$\("
    r"(?:scontrol +show +hostnames?[^|)]*\| *head +(?:-n *1|-1) *|hostname(?: +-[\w-]+)?)\)"
)
_ONLY_PRINTS = re.compile(
    r"(?!.*:=)(echo|printf(?! +-v)|date|pwd|hostname|clear)\b[^>|&]*|set( +[-+][euxv]*(o +\w+)?)+"
)
_PORT = re.compile(r"(?i)((master|main|head|rdzv|dist|coordinator)\w*_)?port")
_ENDS = re.compile(r"wait|exit( +\$\?)?|(conda +)?deactivate")
_OF_THE_HOST = re.compile(r"(module|ml|spack|source|\.|conda|mamba|micromamba|eval)\s")
# These do the same in any folder.
_LOADS = re.compile(r"(module|ml) (?!use)[\w ./-]+|(conda|mamba|micromamba) activate [\w-]+")
# Lines of setup, and the variables that they often set. A later export must stay after them.
_SET_BY = {
    _OF_THE_HOST.pattern: r".*(PATH|_HOME|_ROOT)|CC|CXX",
    r"(module|ml|spack)\s": r"(NCCL_(?!DEBUG)|FI_|OMPI_|UCX_|MPICH_|OMP_).*",
}
_MPI = ("mpirun", "mpiexec", "mpiexec.hydra", "horovodrun")
_REACH_OTHER_NODES = (*_MPI, "deepspeed", "ds")
# What a program that srun started as each process may have read.
_OF_A_TASK = {
    "SLURM_PROCID": "$RANK",
    "SLURM_LOCALID": "$LOCAL_RANK",
    "SLURM_NTASKS": "$WORLD_SIZE",
    "SLURM_NTASKS_PER_NODE": "$NPROC_PER_NODE",
}


def read_script(source: Source, allocation: Allocation, pool: PoolDraft, draft: JobDraft) -> None:
    text = "\n".join(source.lines)
    body = re.sub(r"(?m)\A(?:[ \t]*(?:#.*)?\n)*|^#SBATCH.*\n", "", text + "\n").strip()
    if not body:
        raise refusal("not-importable", source.start(), "this batch script runs nothing")
    pool.command_field = _line(source, text, len(text.rstrip()) - 1, draft)
    if re.match(r"#!.* (-[a-z]*l|--login)", text):
        pool.setup.append(LOGIN_PROFILES)
    if read_shell(body).positionals:
        message = "the script reads the arguments of sbatch, and a job gives it none"
        pool.command_field.warn(message, "write their values in its place")
    # If its start cannot move into the container, Apptainer can stay a part of the command.
    for takes_apptainer in (True, False):
        try:
            _Splitter(source, text, allocation, pool, draft, takes_apptainer).split()
            return
        except Unsafe as unsafe:
            reason = str(unsafe)
    _keep_whole(body, reason, allocation, pool, draft)


def _line(source: Source, text: str, offset: int, draft: JobDraft) -> Field:
    number = text.count("\n", 0, offset)
    place = source.start()._replace(
        line=number, end_line=number, end_column=len(source.lines[number])
    )
    return Field(Node(source.lines[number], place), (), draft.root.log)


def _keep_whole(
    body: str, reason: str, allocation: Allocation, pool: PoolDraft, draft: JobDraft
) -> None:
    """Run the script on the first node, where its own steps start beside dcompile's."""
    nodes, tasks, _, cpus = allocation
    lines = ['[ "$NODE_RANK" = 0 ] || exit 0'] * (nodes > 1)
    if re.search(r"\b(srun|mpirun|mpiexec)\b|SLURM_(NTASKS|NPROCS|CPUS_PER_TASK)", body):
        counts = f"SLURM_NTASKS={nodes * tasks} SLURM_NPROCS={nodes * tasks}"
        lines += [
            f"export SLURM_OVERLAP=1 {counts} SLURM_NTASKS_PER_NODE={tasks}",
            f"export SLURM_CPUS_PER_TASK={cpus or 1} SRUN_CPUS_PER_TASK={cpus or 1}",
            "unset SLURM_CPU_BIND SLURM_CPU_BIND_LIST SLURM_CPU_BIND_TYPE SLURM_TRES_PER_TASK",
            # A step that asks for memory by these gets none, as dcompile's step holds it all.
            "unset SLURM_MEM_PER_CPU SLURM_MEM_PER_NODE SLURM_MEM_PER_GPU",
        ]
        if "distribution" not in draft.job.get("slurm", {}).get("options", {}):
            lines.append("unset SLURM_DISTRIBUTION")
    pool.line, pool.is_whole = "\n".join([*lines, body]), True
    hint = "for other targets, set command to what one process runs, and remove framework"
    pool.command_field.warn(f"the script stays whole, on the first node, since {reason}", hint)


@dataclass
class _Splitter:
    """Changes the pool and the draft only once the whole script is known to be safe."""

    source: Source
    text: str
    allocation: Allocation
    pool: PoolDraft
    draft: JobDraft
    takes_apptainer: bool
    notes: list[tuple[Command, str]] = field(default_factory=list)
    folder: str = ""  # that the script enters before anything depends on it

    def line_of(self, command: Command) -> Field:
        return _line(self.source, self.text, command.start, self.draft)

    def split(self) -> None:
        commands = top_level(self.text)
        if commands is None:
            raise Unsafe("it is not plain shell code")
        if any(each.run[-1].operator == "&" for each in commands):
            raise Unsafe("it starts a program in the background")
        commands = [each for each in commands if not _ONLY_PRINTS.fullmatch(each.text)] or commands
        while len(commands) > 1 and _ENDS.fullmatch(commands[-1].text):
            commands.pop()
        nodes, _, gpus, cpus = self.allocation
        names = dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), "NNODES")
        names |= dict.fromkeys(
            ("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE") * bool(gpus), str(gpus)
        )
        names |= {"SLURM_CPUS_PER_TASK": str(cpus)} if cpus else {}
        names |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), str(nodes * self.allocation.tasks))
        names |= {"SLURM_NTASKS_PER_NODE": str(self.allocation.tasks), "SLURM_NODEID": "NODE_RANK"}
        commands = [each.rewritten(renamed(each.text, names)) for each in commands]
        *before, last = with_head(commands, _NODES, _HEAD) or commands
        self.pool.command_field = self.line_of(last)
        before = [*self.without_ports(before)]
        step, before = self.step(before, last)
        self.notes += check_safety(before, step, self.allocation.nodes)
        self.apply(before, step)

    def without_ports(self, before: Sequence[Command]) -> Iterator[Command]:
        """Give the script dcompile's port, on which all nodes agree, for one that it draws."""
        has_moved = False
        for command in before:
            name, value = command.assignment or ("", "")
            if not has_moved and re.fullmatch(r'cd +"?\$\{?SLURM_SUBMIT_DIR\}?"?', command.text):
                continue  # where a job starts anyway
            has_moved |= bool(re.search(r"\b(cd|pushd)\b", command.text))
            if name == "MASTER_ADDR" and self.allocation.nodes > 1:
                self.notes.append((command, "this is left out: MASTER_ADDR names the first node"))
            if name not in ("MASTER_ADDR", "MASTER_PORT"):
                is_drawn = _PORT.fullmatch(name) and DIFFERS.search(value)
                yield command.with_value("$MASTER_PORT") if is_drawn else command

    def step(self, before: list[Command], last: Command) -> tuple[Step, list[Command]]:
        """Return the step that trains, and the commands that it still needs."""
        first, *rest = last.run
        if not re.search(r"\bsrun\b", last.text) and any("srun " in c.text for c in before):
            raise Unsafe("it goes on after its srun")
        is_logged = [each.words[:1] for each in rest] == [("tee",)] and first.operator == "|"
        is_bare = first.plain or re.fullmatch(r"(?s)[^<>]*\s2>&1", first.text.rpartition("\n#")[2])
        if not (is_bare and (is_logged or not rest) and last.run[-1].operator != "&"):
            if self.allocation.nodes > 1 or re.search(r"\bsrun\b", last.text):
                raise Unsafe("it does not end with one plain srun")
            return Step(1, [last.text]), before
        if is_logged:
            self.notes.append((last, "tee is left out, and the output goes to the job's log alone"))
        expander = Expander(before, first.words)
        # In single quotes, it is each node that asks for its name.
        words = [w if "'" in w else _INLINE_HEAD.sub("${MASTER_ADDR}", w) for w in expander.words]
        while words and (ASSIGNMENT.match(words[0]) or words[0] in ("time", "-p", "exec")):
            word = words.pop(0)
            before = [*before, last.rewritten(f"export {word}")] if "=" in word else before
        step = self.started(words, [*map(expander.text, words)])
        if expander.may_be_options(step.program[0]):
            raise Unsafe("its srun may get options from a variable")
        if step.tasks * self.allocation.nodes > 1:
            check_words(step.program)
        if script := expander.script_of(step.program):
            step.program = [script]
        if step.tasks == 1:
            names = {"SLURM_PROCID": "NODE_RANK", "SLURM_LOCALID": "0"}
            step.program = [renamed(word, names) for word in step.program]
            before = [each.rewritten(renamed(each.text, names)) for each in before]
        logs = mentioned(rest[0].text) if rest else set()
        used = last._replace(text=" ".join(step.program))
        return step, without_unused([*expander.unexported(before), used], expander.inlined | logs)[
            :-1
        ]

    def started(self, words: list[str], texts: list[str]) -> Step:
        if words[:1] == ["srun"]:
            step = read_step(words[1:], texts[1:], self.allocation, self.takes_apptainer)
            if "$" in str((step.options, step.image, step.binds, step.workdir)):
                raise Unsafe("its srun has an option whose value is computed")
            if step.gpus not in (None, self.allocation.gpus):
                raise Unsafe("its srun asks for other GPUs than the job does")
            return step
        if not words or "srun" in texts or texts[0].startswith("$"):
            raise Unsafe("it does not end with one plain srun")
        if self.allocation.nodes > 1 and launcher_in(texts) not in _REACH_OTHER_NODES:
            raise Unsafe("its last command runs on the first node alone")
        return read_step(words, texts, self.allocation._replace(tasks=1), self.takes_apptainer)

    def apply(self, before: Sequence[Command], step: Step) -> None:
        pool, draft = self.pool, self.draft
        pool.line = " ".join(step.program)
        for command in before:
            self.prepare(command, step, before)
        # A launcher's processes see only what is exported.
        local = {
            c.assignment[0]
            for c in before
            if c.assignment and not c.text.startswith(("export", "declare"))
        }
        if shared := sorted((local & mentioned(pool.line)) - {*RESERVED}):
            pool.setup.append(f"export {' '.join(shared)}")
        step.workdir = step.workdir or self.folder
        place_step(step, pool, draft, {})
        draft.processes = step.tasks if step.tasks > 1 else None
        if launcher_in(step.program) in _MPI:
            draft.processes = self.allocation.tasks
        if step.tasks > 1:
            draft.framework, draft.starts_processes = "mpi" if step.mpi else "pytorch", True
            draft.set(("mpi", "implementation"), step.mpi == "pmi2" and "mpich")
        if step.tasks > 1 and not step.mpi:
            draft.set(("slurm", "env"), dict(_OF_A_TASK))
            message = "torchrun now starts the processes, and slurm.env gives them srun's variables"
            pool.command_field.warn(message, "on other targets, read RANK and WORLD_SIZE")
        for command, message in self.notes:
            self.line_of(command).warn(message)
        for message in step.notes:
            pool.command_field.warn(message)

    def prepare(self, command: Command, step: Step, before: Sequence[Command]) -> None:
        """Add one command of the script's start to the pool's `env` or `setup`."""
        pool, name = self.pool, command.assignment[0] if command.assignment else ""
        pair = exported(command.run[0]) if command.words else None
        is_repeated = sum(bool(re.search(rf"\b{name}\+?=", each.text)) for each in before) > 1
        is_late = any(
            re.match(lines, line) and re.fullmatch(names, name)
            for lines, names in _SET_BY.items()
            for line in pool.setup
        ) or any(programs_in(line) or name in re.findall(r"\w+", line) for line in pool.setup)
        # What dcompile sets itself is judged with the other platforms' variables.
        is_ours = name in RESERVED
        if is_ours and not pair and (step.tasks > 1 or name in ("NNODES", "NODE_RANK")):
            return
        if step.runtime and (_OF_THE_HOST.match(command.text) or _is_on_the_host(command, step)):
            hint = "if the container needs it, run it before you submit"
            self.line_of(command).warn("this is left out: it ran outside the container", hint)
        elif pair and (is_ours or (text_in(pair[1]) is not None and not (is_repeated or is_late))):
            pool.env[name], pool.env_fields[name] = pair[1], self.line_of(command)
        elif _enters_a_folder(command) and all(map(_LOADS.fullmatch, pool.setup)):
            self.folder = plain_text(command.words[1]) or ""
        else:
            pool.setup.append(command.text)


def _enters_a_folder(command: Command) -> bool:
    """Return whether the command is a `cd` to an absolute path."""
    words = command.words
    return len(words) == 2 and words[0] == "cd" and (plain_text(words[1]) or "").startswith("/")


def _is_on_the_host(command: Command, step: Step) -> bool:
    """Return whether the command has no effect inside pyxis, which starts in the image's folder."""
    return step.runtime == "pyxis" and command.words[:1] in (("cd",), ("mkdir",))
