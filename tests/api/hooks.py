"""Steers half of schemathesis's requests to things that exist, so that they get past the first check."""

import itertools
import json
import threading
from collections import defaultdict

import schemathesis

from coordinator import Node, call, send_chunk

WORKFLOW = {"name": "known", "tasks": {"first": {"run": "true"}, "second": {"run": "true", "after": ["first"]}}}
HISTORY = "kind,input_bytes,peak_bytes,duration_s,requested_bytes\nknown,1000,50000000,2,\n"
BOOKING = {"capacity": {"memory_bytes": 1 << 20, "cpus": 0.01, "duration_s": 1}}
TURNS = defaultdict(itertools.count)


def run_with_an_attempt():
    run, node = call("POST", "runs", json=WORKFLOW)["id"], Node("known")
    while not (launches := node.report()["start"]):
        pass
    result = {"outcome": "failed", "reserved": 1, "duration": 1, "co_running": 0, "outputs": [], "log_length": 0}
    node.report(ended=[{"attempt": launches[0]["attempt"], "end": {"ran": result}}], leaving=True)
    return run


RUN = run_with_an_attempt()


def ended_run():
    call("POST", f"runs/{RUN}/cancel")
    return RUN


def run_to_discard():
    """A run whose files are discarded cannot be retried, so this is another run than RUN."""
    run = call("POST", "runs", json={"name": "spare", "tasks": {"t": {"run": "true", "nodes": ["none"]}}})["id"]
    call("POST", f"runs/{run}/cancel")
    return run


def open_run():
    """Its one job needs a resource that no node has, and so stays queued."""
    run = call("POST", "submissions", json={"work": {"open": {"name": "known"}}, "workdir": "/known"})["id"]
    job = {"name": "first", "rule": "known", "argv": ["true"], "resources": {"none": 1}}
    assert call("POST", f"runs/{run}/jobs", json={"jobs": [job]})
    return run


def steer_to_an_open_run(case, turn):
    run = case.path_parameters["id"] = open_run()
    if case.method.upper() == "GET":
        call("POST", f"runs/{run}/cancel")
    elif turn % 4 == 0 and case.operation.path.endswith("/cancel"):
        case.body = {"jobs": ["first"]}
    elif turn % 4 == 0 and case.operation.path.endswith("/jobs"):
        case.body = {"jobs": [{"rule": "known", "argv": ["true"], "after": [{"job": "first"}]}]}


def answer_to(question):
    """Finds that no task has succeeded, and that no file was made by one."""
    if "trace" in question:
        return {"Ok": {"files": [], "tasks": []}}
    if "examine" in question:
        return [{"stale": {"because": "it is new", "has_succeeded": False}} for _ in question["examine"]]
    return None


def serve_a_file():
    """Stands in for a node that takes no task, and has one file in the folder of every run."""
    node = Node("files")
    facts = {"size_bytes": 1, "modified_at": "2026-01-01T00:00:00Z", "executable": False, "version": "1"}
    listing = json.dumps({"items": [{"path": "known", "file": {"Ok": facts}}], "has_more": False})
    answers = {"list": listing + "+", "read": "x+", "inventory": '{"items": [], "has_more": false}+'}
    while True:
        for asked in node.report(paused=True)["logs"]:
            if "inquiry" in asked:
                send_chunk(asked["request"], json.dumps(answer_to(asked["inquiry"]["question"])) + "+")
                continue
            kind = next(iter(asked.get("folder", ["log"])))
            send_chunk(asked["request"], answers.get(kind, "null+"))


threading.Thread(target=serve_a_file, daemon=True).start()


def known_kind():
    assert call("POST", "history", data=HISTORY)
    return "known"


def known_token():
    return call("POST", "tokens", json={"name": "known", "role": "read", "replace": True})["name"]


def known_upload():
    return call("PUT", "uploads/known", data="known")["digest"]


def make_room():
    for booking in call("GET", "bookings")["bookings"]:
        call("DELETE", f"bookings/{booking['id']}")
    # A new node with more cpus than the waiting tasks can take. An earlier one is full of them, or has lost its lease.
    Node(f"booked{next(TURNS['nodes'])}", memory=1 << 40, cpus=4096).report()


def known_booking():
    make_room()
    return call("POST", "bookings", json=BOOKING)["id"]


# Put right each time, since the request before may have retried, forgotten or revoked it.
PATH_VALUES = {
    ("runs", "id"): ended_run,
    ("runs", "task"): lambda: "first",
    ("runs", "path"): lambda: "known",
    ("kinds", "kind"): known_kind,
    ("tokens", "name"): known_token,
    ("uploads", "name"): known_upload,
    ("nodes", "name"): lambda: "known",
    ("bookings", "id"): known_booking,
    ("datasets", "name"): lambda: "known",
}


def give_a_sound_body(case):
    label = case.operation.label
    if label == "POST /api/v1/runs":
        case.body = WORKFLOW
    elif label == "POST /api/v1/history":
        case.body = HISTORY
    elif label == "POST /api/v1/bookings" and isinstance(case.body, dict) and "capacity" in case.body:
        make_room()
        case.body = BOOKING
    elif label == "POST /api/v1/missing-uploads":
        case.body = {"contents": [{"digest": known_upload()}]}
    elif label == "POST /api/v1/uploads":
        case.body = f"{known_upload()} 5\nknown".encode()
    elif label == "PUT /api/v1/uploads/{name}":
        case.body, case.headers = b"known", {}
    elif label == "POST /api/v1/runs/{id}/file-batches":
        case.body = {"node": "files", "files": []}
    elif label == "POST /api/v1/runs/{id}/fetches":
        case.body = {"files": []}
    elif label == "GET /api/v1/provenance":
        case.query = {"path": "/known/file"}
    elif label == "POST /api/v1/adoptions":
        workflow = {"name": "adopted", "tasks": {"only": {"run": "true", "outputs": ["file"], "nodes": ["files"]}}}
        case.body = {"work": {"workflow": {"text": json.dumps(workflow)}}, "workdir": "/known"}
    elif isinstance(case.body, dict):
        submission = case.body.get("submission", case.body)
        if isinstance(submission, dict) and "work" in submission:
            submission.update(work={"workflow": {"text": json.dumps(WORKFLOW)}}, workdir=None, uploads=[])
        if label == "POST /api/v1/plans" and not case.body.get("nodes"):
            case.body["nodes"] = [{"name": "n1", "memory_bytes": 1 << 30, "cpus": 1}]


@schemathesis.hook
def before_call(context, case, kwargs):
    path_values, query = case.path_parameters or {}, case.query or {}
    turn = next(TURNS[case.operation.label])
    if turn % 8 == 0:
        query.clear()
    if turn % 2 == 0:
        for name in path_values:
            path_values[name] = PATH_VALUES[case.operation.path.split("/")[3], name]()
        give_a_sound_body(case)
    elif "id" in path_values and ("wait" in query or "follow" in query):
        # With no agent a live run never ends, and these wait until it does.
        path_values["id"] = ended_run()
    if turn % 2 == 0 and case.operation.label == "DELETE /api/v1/runs/{id}/files":
        path_values["id"] = run_to_discard()
    elif turn % 2 == 0 and case.operation.path.endswith("/files/{path}"):
        case.query = {"node": "files"}
    elif turn % 2 == 0 and case.operation.path.endswith(("/jobs", "/jobs/cancel", "/close", "/usage")):
        steer_to_an_open_run(case, turn)
    if "/tokens" in case.operation.path:
        for named in (path_values, case.body):
            if isinstance(named, dict) and named.get("name") in ("admin", "agent"):
                named["name"] = "spare"


@schemathesis.hook
def after_call(context, case, response):
    with open("answers", "a") as answers:
        print(response.status_code, case.operation.label, file=answers)
