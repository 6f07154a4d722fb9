"""Well-formed workflows, plans, history and agents' reports whose figures are at the ends of their ranges."""

import json
import random
import sys
from collections import Counter

from coordinator import Node, call, read_everything

ROUNDS = 30
COUNTS = [0, 1, 2, 1 << 30, (1 << 32) - 1, 1 << 53, 1 << 63, (1 << 64) - 1]
REALS = [0, 5e-324, 0.001, 1, -1, 1e9, 1e19, 1.7e308, -1.7e308]
CPUS = [0.001, 1, 1, 1e9]
SIZES = ["1B", "16MiB", "1GiB", "8388608TiB", "18446744073709551615B"]
TIMES = ["1ns", "1ms", "1h", "3650d"]
KINDS = ["one", "two"]
POLICIES = ["flow", "c-idm", "idm", "full-parallel"]
MILESTONES = ["success", "failure", "end", "start"]
OUTCOMES = ["succeeded"] * 5 + ["failed", "out_of_memory", "timed_out", "cancelled", "lost"]

rng = random.Random(int(sys.argv[1]))
pick = rng.choice
taken = Counter()


def some(**keys):
    return {key: pick(values) for key, values in keys.items() if rng.random() < 0.35}


def features():
    return {"rows": abs(pick(REALS)), "columns": abs(pick(REALS))}


def task(number):
    keys = some(
        memory=SIZES + [{"start": pick(SIZES)}, {"max": pick(SIZES)}],
        cpus=CPUS,
        duration=TIMES,
        timeout=TIMES,
        grace=TIMES,
        retries=[1, 1000],
        retry_delay=TIMES[:1] + TIMES,
        resources=[{"gpu": pick([1, 1, (1 << 32) - 1])}],
        features=[features()],
        nodes=[["vast"], ["vast", "odd"] + [f"n{other}" for other in range(300)]],
        after=[[f"t{parent}" for parent in range(number)]],
        inputs=[["in"]],
    )
    return {"run": "true", "kind": pick(KINDS), "outputs": [f"out{number}"], **keys}


def submission():
    workflow = {"name": "extreme", "tasks": {f"t{number}": task(number) for number in range(rng.randint(1, 5))}}
    text = json.dumps(workflow | some(timeout=TIMES[2:]))
    bounds = some(memory_bytes=COUNTS[1:] + COUNTS[-1:] * 5, cpus=CPUS)
    return {"work": {"workflow": {"text": text}}, "policy": pick(POLICIES), "bounds": bounds}


def job(number):
    keys = some(
        request_bytes=COUNTS,
        input_bytes=COUNTS,
        knows_request=[True],
        restart=[False],
        cpus=CPUS,
        timeout_s=[5e-324, 1, 315_360_000],
        features=[features()],
        resources=[{"gpu": pick(COUNTS)}],
        inputs=[["in"]],
        throttle=[{"group": "all", "most": pick(COUNTS[1:5])}],
        after=[[{"job": f"j{parent}", "when": pick(MILESTONES)} for parent in range(number)]],
    )
    return {"name": f"j{number}", "rule": pick(KINDS), "argv": ["true"], **keys}


def open_run():
    work = {"open": {"name": "extreme", **some(lease_s=[315_360_000], idle_s=[315_360_000])}}
    bounds = some(memory_bytes=COUNTS[1:], cpus=CPUS)
    run = call("POST", "submissions", json={"work": work, "workdir": "/extreme", "bounds": bounds})["id"]
    taken["jobs"] += len(call("POST", f"runs/{run}/jobs", json={"jobs": [job(it) for it in range(4)]})["jobs"])
    nodes[0].offer = nodes[0].offer | VAST
    serve(nodes[0])
    call("POST", f"runs/{run}/jobs/cancel", json={"jobs": ["j1"]})
    assert call("GET", f"runs/{run}/usage") and call("GET", f"runs/{run}/jobs?all=true")
    call("POST", f"runs/{run}/cancel")


def offer():
    return {"memory": pick(COUNTS), "cpus": pick(CPUS + [0]), "resources": {"gpu": pick(COUNTS)}}


def plan():
    offers = [offer() for _ in range(pick([0, 1, 3, 100]))] + [VAST] * pick([0, 1, 2, 2])
    names = [pick(["vast", f"n{number}"]) for number in range(len(offers))]
    nodes = [
        {"name": name, "memory_bytes": it["memory"], "cpus": it["cpus"], "resources": it["resources"]}
        for name, it in zip(names, offers)
    ]
    return {"submission": submission(), "nodes": nodes, "input_bytes": {"t0": pick(COUNTS)}}


def history():
    sizes, seconds = [1, 1 << 20, 1 << 30, 1 << 49], [1e-9, 1, 315_360_000]
    rows = (f"{pick(KINDS)},{pick(sizes)},{pick(sizes)},{pick(seconds)},{pick(sizes)}\n" for _ in range(5))
    return "kind,input_bytes,peak_bytes,duration_s,requested_bytes\n" + "".join(rows)


def file_facts():
    return {"size": pick(COUNTS), "modified_ns": pick([-(1 << 63), 0, (1 << 63) - 1])}


def ended(attempt):
    jvm = {size: pick(COUNTS) for size in ("heap_max_bytes", "heap_peak_bytes", "live_bytes", "metaspace_bytes")}
    jvm |= {"gc_time_s": pick(REALS), "heap_is_learned": pick([True, False])}
    result = {
        "outcome": pick(OUTCOMES),
        "reserved": pick(COUNTS),
        "peak": pick(COUNTS),
        "duration": pick(REALS),
        "co_running": pick(REALS),
        "outputs": [file_facts() for _ in range(pick([0, 1, 1, 5]))],
        "log_length": pick(COUNTS),
        **some(need=COUNTS, cap=COUNTS, cpu_time=REALS, input_size=COUNTS, ran_out_of_heap=[True], jvm=[jvm]),
    }
    return {"attempt": attempt, "end": "declined" if rng.random() < 0.1 else {"ran": result}}


def usage(attempt):
    return {"attempt": attempt, "used": pick(COUNTS), "reserved": pick(COUNTS), "age": pick(REALS)}


def stranger(attempt):
    """An id that is like this one in part. It is a list of run, task, number, epoch and serial."""
    run, *counts = attempt
    choices = [COUNTS[:5]] * 3 + [COUNTS]
    return [run, *(pick(others) if rng.random() < 0.35 else count for count, others in zip(counts, choices))]


def teach(node):
    """Ends enough attempts of each kind for its trees to be fitted."""
    tasks = {
        f"t{number}": {"run": "true", "kind": pick(KINDS), "features": features(), "retries": 3} for number in range(300)
    }
    run = call("POST", "runs", json={"name": "lessons", "tasks": tasks})["id"]
    node.offer, attempts = node.offer | VAST | {"cpus": 8}, []
    for _ in range(400):
        attempts = [launch["attempt"] for launch in node.report(ended=[ended(it) for it in attempts])["start"]]
        taken["attempts"] += len(attempts)
        if not attempts and call("GET", f"runs/{run}")["state"] != "running":
            break
    call("POST", f"runs/{run}/cancel")
    node.report(leaving=True)


def serve(node):
    """Takes what the node is given, uses and ends it, and leaves."""
    orders = node.report()
    for _ in range(4):
        if not any(orders[part] for part in ("start", "keep", "probes")):
            break
        attempts = [launch["attempt"] for launch in orders["start"]]
        taken["attempts"] += len(attempts)
        attempts = orders["keep"] + attempts
        probed = [{**probe, "files": [file_facts()] * pick([0, 1, 3])} for probe in orders["probes"]]
        if attempts and rng.random() < 0.3:
            attempts += [stranger(attempts[0]), attempts[0]]
        if rng.random() < 0.2:
            node.offer = node.offer | offer()
        orders = node.report(
            running=[usage(it) for it in attempts[1::2]], ended=[ended(it) for it in attempts[::2]], probed=probed
        )
        call("GET", "runs/last/progress")
    node.report(leaving=True)


VAST = {"memory": COUNTS[-1], "cpus": 1e9, "resources": {"gpu": COUNTS[-1]}}
nodes = [Node("vast"), Node("odd")]
for run in call("GET", "runs?limit=10000")["runs"]:
    if run["state"] in ("queued", "running"):
        call("POST", f"runs/{run['id']}/cancel")
for _ in range(ROUNDS):
    taken["imports"] += bool(call("POST", "history", data=history()))
    taken["plans"] += sum(bool(call("POST", "plans", json=plan())) for _ in range(3))
    if run := call("POST", "submissions", json=submission()):
        taken["runs"] += 1
        for node, figures in zip(nodes, [VAST, offer()]):
            node.offer = node.offer | figures
            serve(node)
        call("POST", f"runs/{run['id']}/cancel")
for _ in range(ROUNDS // 3):
    open_run()
teach(nodes[0])
read_everything()
assert all(taken[what] > ROUNDS / 4 for what in ("imports", "plans", "runs", "jobs", "attempts")), taken
print("Accepted with extreme figures:", ", ".join(f"{count} {what}" for what, count in taken.items()))
