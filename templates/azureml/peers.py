"""Print the host:port of every node, in the order of their ranks. The argument is their number.

Each node calls the first, which sees where the call comes from, and answers once all have called.
"""

import os
import socket
import sys
import time

nodes, rank = int(sys.argv[1]), int(os.environ["NODE_RANK"])
head, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if rank == 0:
    # The port is closed before any node hears back, since the framework needs it next.
    with socket.create_server(("", port), backlog=nodes) as server:
        calls = [server.accept() for other in range(nodes - 1)]
    hosts = {0: head, **{int(link.recv(16)): address[0] for link, address in calls}}
    peers = ",".join(f"{hosts[index]}:{port + index}" for index in range(nodes))
    for link, _ in calls:
        link.sendall(peers.encode())
        link.close()
else:
    link = None
    while not link:
        try:
            link = socket.create_connection((head, port))
        except OSError:
            time.sleep(0.5)
    link.sendall(str(rank).encode())
    peers = link.makefile().read()
print(peers)
