"""Requests to the coordinator that `run` has started, with its state in the current folder."""

import json
from pathlib import Path
from urllib.parse import quote

import requests

URL = json.loads(Path("state/server.json").read_text())["url"]
TOKENS = {role: Path(f"state/{role}.token").read_text().strip() for role in ("admin", "agent")}
SESSION = requests.Session()


def call(method, path, role="admin", **arguments):
    """Gives the JSON of a success, and None for a refusal. Anything else is a failure."""
    headers = {"Authorization": f"Bearer {TOKENS[role]}"}
    try:
        response = SESSION.request(method, f"{URL}/api/v1/{path}", headers=headers, timeout=60, **arguments)
    except requests.RequestException as error:
        raise SystemExit(f"{method} {path} {arguments} got no answer: {error}") from None
    if response.status_code >= 500:
        raise SystemExit(f"{method} {path} {arguments} gave {response.status_code}: {response.text}")
    return response.json() if response.ok else None


def send_chunk(request, text):
    """Answers a request for a log or a file, as an agent does."""
    headers, position = {"Authorization": f"Bearer {TOKENS['agent']}"}, {"request": request, "offset": 0}
    requests.post(f"{URL}/api/v1/agent/logs", headers=headers, params=position, data=text, timeout=60)


class Node:
    """Sends an agent's reports, and runs nothing."""

    def __init__(self, name, **offer):
        self.name, self.sequence = name, 0
        self.offer = {"memory": 1 << 30, "cpus": 2, "resources": {}, "enforcement": "watchdog", **offer}

    def report(self, **parts):
        self.sequence += 1
        identity = "00000000-0000-0000-0000-000000000001"
        report = {
            "node": self.name,
            "agent": identity,
            "launcher": identity,
            "revision": 3,
            "stamp": {"epoch": 1, "sequence": self.sequence},
            "offer": self.offer,
            "running": [],
            "ended": [],
            "probed": [],
            "leaving": False,
        }
        return call("POST", "agent/exchange", role="agent", json=report | parts)


def read_everything():
    for run in call("GET", "runs?limit=10000")["runs"]:
        assert call("GET", f"runs/{run['id']}?tasks=all"), run
    for kind in call("GET", "kinds?limit=10000")["kinds"]:
        call("GET", f"kinds/{quote(kind['name'], safe='')}")
    assert call("GET", "history?format=json") and call("GET", "nodes")
    SESSION.get(f"{URL}/metrics", timeout=60).raise_for_status()
