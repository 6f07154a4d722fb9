"""Runs /bin/true so many times on HyperQueue with two cores, and prints the seconds that took."""

import socket
import sys
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


def job_of(count: int, is_chain: bool) -> Job:
    job, last = Job(), []
    for _ in range(count):
        task = job.program(["/bin/true"], deps=last, stdout=None, stderr=None)
        last = [task] if is_chain else []
    return job


def main() -> None:
    # Its worker dials the server by the host's name, and this namespace has only loopback.
    socket.sethostname("localhost")
    with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
        client = cluster.client()
        client.wait_for_jobs([client.submit(job_of(1, False))])
        job = job_of(int(sys.argv[1]), "--chain" in sys.argv)
        began = time.perf_counter()
        client.wait_for_jobs([client.submit(job)])
        seconds = time.perf_counter() - began
    print(f"\n{seconds}")


if __name__ == "__main__":
    main()
