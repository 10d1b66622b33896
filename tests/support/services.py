"""A job whose trainers show that its service was there for as long as they needed it."""

from tests.support.folder import SAGEMAKER

# It is slow to start, and has a second port that nothing waits for.
_SERVER = """
import os, socket, sys, time
inside = {"RANK", "WORLD_SIZE", "MASTER_ADDR"} & os.environ.keys()
print("inside" if inside else "outside", "the group")
time.sleep(1)
second, awaited = (socket.create_server(("", int(port))) for port in sys.argv[1:])
while True:
    with second.accept()[0] as link:
        link.sendall(b"a sample")
"""
# One node asks only after the other has ended.
_TRAINER = """
import os, socket, sys, time
rank, nodes = int(os.environ["NODE_RANK"]), os.environ["NNODES"]
assert os.environ.get("WORLD_SIZE", nodes) == nodes
time.sleep(3 * (rank == int(sys.argv[3])))
sample = socket.create_connection((sys.argv[1], int(sys.argv[2]))).recv(100).decode()
print(f"node {rank} of {nodes} got {sample}")
"""


def served_job(folder, port, second_port, job=None, late=1, **service):
    own = {"command": ["python3", "-c", _SERVER], "args": [second_port, port], "port": port}
    keys = {
        "framework": "custom",
        "nodes": 2,
        "command": ["python3", "-c", _TRAINER, "$A_B_HOST", str(second_port), str(late)],
        "services": {"a-b": {**own, **service}},
        "sagemaker": SAGEMAKER,
    }
    folder.job(**{**keys, **(job or {})})


def assert_served(output):
    for text in ("outside the group", "node 0 of 2 got a sample", "node 1 of 2 got a sample"):
        assert text in output
