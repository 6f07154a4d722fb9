"""Checks which way a file takes from one node to another, and that it cannot be read on that way.

    python3 tests/system/data/links.py direct|relayed

`cargo test` runs both.
"""

import socket
import sys

from hosts import Cluster, Fault, Layout, require_machine, started

FILE_BYTES = 300_000
# The file is full of these words. The command that writes it has them in lower case.
WORDS = b"FOR NO OTHER EYES"
ALL_PROTOCOLS = 3
SO_RCVBUFFORCE = 33
SENDER_IN_FRAME = slice(26, 30)


def frames_during_transfer(cluster: Cluster) -> list[bytes]:
    """Returns all that crosses the link of n2 while that node gets a file from n1."""
    write = f"printf '{WORDS.decode().lower()}%.0s' {{1..{FILE_BYTES // len(WORDS) + 1}}} | tr a-z A-Z"
    tasks = {
        "write": {"run": f"{write} >file", "outputs": ["file"], "nodes": ["n1"]},
        "read": {"run": f"{write} | cmp - file", "inputs": ["file"], "nodes": ["n2"]},
    }
    with cluster.nodes[1].in_network(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW)) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        tap.bind(("eth0", ALL_PROTOCOLS))
        tap.setblocking(False)
        cluster.run({"name": "links", "tasks": tasks})
        frames = []
        while True:
            try:
                frames.append(tap.recv(1 << 17))
            except BlockingIOError:
                return frames


def main() -> None:
    require_machine()
    is_relayed = {"direct": False, "relayed": True}[sys.argv[1]]
    with started(Layout(nodes=2, isolates_nodes=is_relayed)) as cluster:
        frames = frames_during_transfer(cluster)
        sender = cluster.head if is_relayed else cluster.nodes[0]
        sent = sum(len(frame) for frame in frames if frame[SENDER_IN_FRAME] == socket.inet_aton(sender.address))
        if sent < FILE_BYTES:
            raise Fault(f"only {sent} bytes came from {sender.name}\n{cluster.logs()}")
        if any(WORDS in frame for frame in frames):
            raise Fault("the file crossed the network in the clear")
        if ("the coordinator relays" in cluster.logs()) != is_relayed:
            raise Fault(f"the log names the wrong way\n{cluster.logs()}")


if __name__ == "__main__":
    main()
