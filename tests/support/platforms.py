"""Start a rendered file's own commands, with the variables that its platform sets."""

import json
import re
import subprocess

import yaml

from dcompile.runner.hardware import free_port
from tests.support.folder import active_environment
from tests.support.vendors import parse_azureml, parse_vertex

FAKE_SSH = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do [ "$1" = -o ] && shift; shift; done
echo "$1" >>"$0.hosts"
shift
cd / && exec env -i PATH="$PATH" GLOO_SOCKET_IFNAME=lo setsid -w "$@"
"""


def expand(text, env):
    """Kubernetes' rule: $(NAME) where NAME is set, and $$ for $."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else env.get(m[1], m[0]), text
    )


def container(argv, variables, platform):
    env = {}
    for name, value in variables:
        env[name] = expand(value, env)
    env = {**platform, **env}
    return [expand(word, env) for word in argv], env


def vertex(folder, port):
    pools = parse_vertex(folder.files("vertex")).job_spec.worker_pool_specs
    cluster = {
        f"workerpool{i}": [f"127.0.0.1:{port}"] * p.replica_count for i, p in enumerate(pools)
    }
    for name, pool in zip(cluster, pools, strict=True):
        spec = pool.container_spec
        assert all(variable.value for variable in spec.env), "Vertex refuses an empty value"
        for index in range(pool.replica_count):
            given = {
                "CLUSTER_SPEC": json.dumps(
                    {"cluster": cluster, "task": {"type": name, "index": index}}
                )
            }
            argv, env = container(
                [*spec.command, *spec.args], [(v.name, v.value) for v in spec.env], given
            )
            yield argv, env | ({"MASTER_PORT": str(port)} if "MASTER_PORT" in env else {})


def azureml(folder, port):
    job = parse_azureml(folder.files("azureml"), folder)
    assert len(job["command"].splitlines()) == 1
    assert "${{" not in job["command"]
    nodes, each = job["resources"]["instanceCount"], job["distribution"]["processCountPerInstance"]
    for rank in range(nodes * each):
        given = {"RANK": rank, "LOCAL_RANK": rank % each, "NODE_RANK": rank // each}
        given |= {"WORLD_SIZE": nodes * each, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        yield (
            ["sh", "-c", job["command"]],
            {**job["environmentVariables"], **{k: str(v) for k, v in given.items()}},
        )


def k8s(folder, port):
    text = folder.files("k8s")["manifest.yaml"]
    assert "${" not in text, "Flux would substitute it"
    job, service = yaml.safe_load_all(text)
    pod = job["spec"]["template"]["spec"]
    assert pod["subdomain"] == service["metadata"]["name"]
    hosts = {
        f"{job['metadata']['name']}-0.{pod['subdomain']}": "127.0.0.1",
        "127.0.0.1": "127.0.0.1",
    }
    [spec] = pod["containers"]
    for index in range(job["spec"]["completions"]):
        variables = [(v["name"], v["value"]) for v in spec["env"]] + [
            ("JOB_COMPLETION_INDEX", str(index))
        ]
        argv, env = container(spec["command"] + spec["args"], variables, {})
        yield argv, env | {"MASTER_ADDR": hosts[env["MASTER_ADDR"]], "MASTER_PORT": str(port)}


def hostfile(folder, port):
    assert folder.cli("job.yaml", "--target", "hostfile", "-o", "out").status == 0
    folder.write({"bin/ssh": FAKE_SSH})
    (folder / "bin/ssh").chmod(0o755)
    path = f"{folder / 'bin'}:{active_environment()['PATH']}"
    yield (
        [str(folder / "out/hostfile/demo/launch.sh")],
        {"PATH": path, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)},
    )


def play(folder, target):
    """Run job.yaml as `target` would, or as `dcompile run`, and return the processes' reports."""
    if target == "local":
        result = folder.spawn("run", "job.yaml")
        assert result.status == 0, result.err
        return folder.reports()
    player = {"vertex": vertex, "azureml": azureml, "k8s": k8s, "hostfile": hostfile}[target]
    processes = [
        subprocess.Popen(argv, env=active_environment(GLOO_SOCKET_IFNAME="lo", **env))
        for argv, env in list(player(folder, free_port()))
    ]
    try:
        assert [process.wait(240) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.terminate()
    return folder.reports()
