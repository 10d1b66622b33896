"""Work out a job's nodes and processes from what the platform and the launcher say."""

from __future__ import annotations

from dcompile import frameworks
from dcompile.diagnostics.wording import counted, listing
from dcompile.importers.groups import GroupDraft, is_generated
from dcompile.manifest.draft import Data, JobDraft
from dcompile.shell.analysis.launcher_line import Launched
from dcompile.shell.words import text_in
from dcompile.values import tpus


def shape_of(draft: JobDraft, base: GroupDraft, nodes: int) -> Data:
    launched = base.run.launched or Launched("")
    least = draft.min_nodes or nodes
    if launched.nodes:
        stated, most = launched.nodes
        if stated != most and stated <= nodes:
            least, nodes = stated, nodes if draft.has_allocation else most or nodes
        elif most != nodes and not draft.min_nodes:
            message = f"the launcher expects {counted(stated, 'node')}, and the job gets {nodes}"
            base.pool.command_field.warn(message, "nodes follows the platform; check it")
    if launched.lost:
        base.pool.command_field.warn(
            f"the job goes without the launcher's {listing(launched.lost, 'and')}"
        )
    for note in launched.notes:
        base.pool.command_field.warn(note)
    if "tpu" in base.pool.resources:
        slices = draft.job.get("slices", 1)
        least = nodes = tpus.hosts(tpus.parse_tpu(base.pool.resources["tpu"])) * slices
    shape: Data = {"nodes": f"{least}:{nodes}" if least < nodes else nodes}
    processes = _processes(draft, base, launched, nodes)
    reads = frameworks.framework(draft.job["framework"]).NEEDS.reads
    if (
        "tpu" not in base.pool.resources
        and "nproc_per_node" in reads
        and processes
        and processes != (base.gpus or 1)
    ):
        shape["nproc_per_node"] = processes
    if launched.restarts:
        shape["max_restarts"] = launched.restarts
    if launched.implementation and draft.framework != "mpi":
        shape["mpi"] = {"implementation": launched.implementation}
    return shape | {"launcher_args": launched.options}


def _processes(draft: JobDraft, base: GroupDraft, launched: Launched, nodes: int) -> int | None:
    """Return the number of processes on each node, or None for one on each GPU."""
    if is_generated(draft):
        return base.number("NPROC_PER_NODE")
    if launched.processes or launched.per_gpu:
        return launched.processes or _per_gpu(draft, base)
    if launched.world and launched.world % nodes == 0:
        return launched.world // nodes
    if launched.world:
        message = f"{launched.world} ranks do not spread evenly over {counted(nodes, 'node')}"
        base.pool.command_field.warn(message, "check nodes and nproc_per_node")
    if draft.job["framework"] == "custom":
        visible = text_in(base.env.get("CUDA_VISIBLE_DEVICES", ()))
        stated = base.number("NPROC_PER_NODE") or _from_operator(draft)
        return stated or (min(visible.count(",") + 1, base.gpus) if visible else None)
    if base.run.launched or draft.starts_processes:
        return draft.processes if draft.processes is not None else 1
    return 1


def _from_operator(draft: JobDraft) -> int | None:
    """Return the process count that an operator gives to the launcher, if it gives one."""
    return draft.processes if draft.framework == "pytorch" and draft.has_pods else None


def _per_gpu(draft: JobDraft, base: GroupDraft) -> int | None:
    """Return the count for "one on each GPU", and warn if a named cluster hides its GPUs."""
    if base.gpus or not draft.cluster:
        return _from_operator(draft)
    if (draft.processes or 1) == 1:
        message = "the launcher starts a process on each GPU, and the manifest does not count them"
        base.pool.command_field.warn(message, "set resources.gpu")
    return draft.processes
