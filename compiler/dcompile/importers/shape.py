"""How many nodes and processes a job has, from what the platform and the launcher say."""

from __future__ import annotations

from dcompile import frameworks
from dcompile.gpus import parse_gpu
from dcompile.importers.launch import Launched
from dcompile.importers.nodes import Member, is_generated
from dcompile.importers.reading import Data, Reading
from dcompile.problems import BadValue, counted, listing


def shape_of(reading: Reading, base: Member, nodes: int) -> Data:
    launched = base.run.launched or Launched("")
    least = reading.min_nodes or nodes
    if launched.nodes:
        stated, most = launched.nodes
        if stated != most and stated <= nodes:
            least, nodes = stated, most or nodes
        elif most != nodes and not reading.min_nodes:
            message = f"the launcher expects {counted(stated, 'node')}, and the job gets {nodes}"
            base.pool.command_field.warn(message, "nodes follows the platform; check it")
    if launched.lost:
        base.pool.command_field.warn(f"the launcher's {listing(launched.lost, 'and')} is left out")
    shape: Data = {"nodes": f"{least}:{nodes}" if least < nodes else nodes}
    processes = _processes(reading, base, launched, nodes)
    reads = frameworks.framework(reading.job["framework"]).NEEDS.reads
    if "nproc_per_node" in reads and processes and processes != (_gpus(base) or 1):
        shape["nproc_per_node"] = processes
    if launched.restarts:
        shape["max_restarts"] = launched.restarts
    if launched.implementation and reading.framework != "mpi":
        shape["mpi"] = {"implementation": launched.implementation}
    return shape | {"launcher_args": launched.options}


def _processes(reading: Reading, base: Member, launched: Launched, nodes: int) -> int | None:
    """None stands for one on each GPU."""
    if is_generated(reading):
        return base.number("NPROC_PER_NODE")
    if launched.processes or launched.per_gpu:
        told = None if reading.starts_processes else reading.processes
        return launched.processes or told
    if launched.world and launched.world % nodes == 0:
        return launched.world // nodes
    if launched.world:
        message = f"{launched.world} ranks do not spread evenly over {counted(nodes, 'node')}"
        base.pool.command_field.warn(message, "check nodes and nproc_per_node")
    if reading.job["framework"] == "custom":
        return base.number("NPROC_PER_NODE")
    if base.run.launched or reading.starts_processes:
        return reading.processes if reading.processes is not None else 1
    return 1


def _gpus(member: Member) -> int:
    try:
        return parse_gpu(str(member.pool.resources.get("gpu", 0))).number
    except BadValue:
        return 0
