"""Shell steps with which a node finds the others.

They do not use the SM_* variables, which come from a toolkit that an image may lack.
"""

from __future__ import annotations

from dcompile.job import Job
from dcompile.plan.needs import Needs
from dcompile.plan.node_env import ALONE, ONLY_PEER, PEERS, PORT, NodeEnv
from dcompile.shell.words import Var
from dcompile.targets.common import following

RESOURCE_CONFIG = "/opt/ml/input/config/resourceconfig.json"
# The address at which the other nodes reach this one. The default route may use another interface.
OWN_ADDRESS = Var("DCOMPILE_ADDRESS")

# The file sorts algo-10 before algo-2, and a name may not resolve until its node is up.
_READ_HOSTS = f"""import json, os, socket, time
config = json.load(open("{RESOURCE_CONFIG}"))
hosts = sorted(config["hosts"], key=lambda host: (len(host), host))"""
_PLACE = f"""place=$(python3 -c '
{_READ_HOSTS}
def address(host):
    for attempt in range(900):
        try:
            return socket.gethostbyname(host)
        except OSError:
            time.sleep(1)
    raise SystemExit("cannot look up " + host)
print("NODE_RANK=%d" % hosts.index(config["current_host"]))
print("MASTER_ADDR=" + address(hosts[0]))
print("{OWN_ADDRESS.name}=" + address(config["current_host"]))
for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
    if name not in os.environ and "network_interface_name" in config:
        print(name + "=" + config["network_interface_name"])')"""
# With a port for each, a rehearsal can put them all on one machine.
_PEERS = f"""{PEERS}=$(python3 -c '
{_READ_HOSTS}
port = int(os.environ["MASTER_PORT"])
print(",".join("%s:%d" % (host, port + index) for index, host in enumerate(hosts)))')"""


def node_env(job: Job, needs: Needs) -> NodeEnv:
    if job.total_nodes == 1:
        return ALONE
    return NodeEnv({"MASTER_PORT": str(PORT)}, (_PLACE, "export $place", *following(job, needs)))


def peers(job: Job) -> NodeEnv:
    return ONLY_PEER if job.total_nodes == 1 else NodeEnv(steps=(_PEERS, f"export {PEERS}"))
