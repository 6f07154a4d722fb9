"""What a coordinator says about runs, tasks and jobs.

Each class has the keys that most callers need, and the whole answer in `json`. States and outcomes are plain texts,
since a later coordinator may know more of them.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

Json = Mapping[str, Any]

_UNFINISHED = ("waiting", "queued", "running")


class _WithState:
    """What a run and a job have in common."""

    state: str

    @property
    def has_ended(self) -> bool:
        return has_ended(self.state)

    @property
    def succeeded(self) -> bool:
        return self.state == "succeeded"


@dataclass(frozen=True, kw_only=True)
class Pause:
    """An attempt's wait for more memory than its node has free."""

    since: datetime
    wants_bytes: int

    @staticmethod
    def from_json(json: Json) -> "Pause":
        return Pause(since=_time(json["since"]), wants_bytes=json["wants_bytes"])


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One execution of a task or job."""

    node: str
    outcome: str | None
    """`succeeded`, `failed`, `out_of_memory`, `timed_out`, `cancelled`, `lost` or `gave_way`. `None` while it runs."""
    exit_code: int | None
    signal: int | None
    reason: str | None
    reserved_bytes: int
    peak_bytes: int | None
    cpu_time_s: float | None
    started_at: datetime
    ended_at: datetime | None
    paused_s: float = 0.0
    """How long the attempt has been paused in all, waiting for memory."""
    pause: Pause | None = None
    """Set while the attempt is paused."""
    log_tail: str | None
    """The end of the log, if the attempt did not succeed."""
    notices: list[str]
    json: Json = field(repr=False)

    @staticmethod
    def from_json(json: Json) -> "Attempt":
        pause = Pause.from_json(json["pause"]) if json.get("pause") else None
        paused_s, notices = json.get("paused_s", 0.0), json.get("notices", [])
        return Attempt(**_values(Attempt, json, paused_s=paused_s, pause=pause, notices=notices))


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    kind: str
    state: str
    reason: str | None
    attempts: list[Attempt]
    json: Json = field(repr=False)

    @staticmethod
    def from_json(json: Json) -> "Task":
        return Task(**_values(Task, json, attempts=[Attempt.from_json(each) for each in json["attempts"]]))


@dataclass(frozen=True, kw_only=True)
class Run(_WithState):
    id: str
    name: str
    state: str
    """`queued`, `running`, `succeeded`, `failed` or `cancelled`."""
    reason: str | None
    owner: str
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    counts: Mapping[str, int]
    """The number of tasks in each state, and their `total`."""
    notices: list[str]
    json: Json = field(repr=False)

    @staticmethod
    def from_json(json: Json) -> "Run":
        return Run(**_values(Run, json))


@dataclass(frozen=True, kw_only=True)
class JobStatus(_WithState):
    name: str
    number: int
    rule: str
    state: str
    """`waiting`, `queued`, `running`, `succeeded`, `failed`, `cancelled` or `skipped`."""
    reason: str | None
    labels: Mapping[str, str]
    request_bytes: int | None
    cpus: float
    submitted_at: datetime
    attempts: int
    last_attempt: Attempt | None
    json: Json = field(repr=False)

    @staticmethod
    def from_json(json: Json) -> "JobStatus":
        last = json.get("last_attempt")
        return JobStatus(**_values(JobStatus, json, last_attempt=Attempt.from_json(last) if last else None))


@dataclass(frozen=True, kw_only=True)
class UsageFigures:
    """The memory of some jobs, in byte-seconds."""

    jobs: int
    restarts: int
    gave_way: int
    paused_s: float
    requested_byte_s: float
    reserved_byte_s: float
    used_byte_s: float
    saved_byte_s: float
    json: Json = field(repr=False)

    @staticmethod
    def from_json(json: Json) -> "UsageFigures":
        return UsageFigures(**_values(UsageFigures, json))


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a run's jobs requested, reserved and used."""

    total: UsageFigures
    rules: Mapping[str, UsageFigures]
    text: str
    """The same, as a few lines for a person."""

    @staticmethod
    def from_json(json: Json) -> "Usage":
        rules = {each["rule"]: UsageFigures.from_json(each) for each in json["rules"]}
        return Usage(total=UsageFigures.from_json(json["total"]), rules=rules, text=json["text"])


def has_ended(state: str) -> bool:
    """Returns true if a run, task or job in this state has ended for good."""
    return state not in _UNFINISHED


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _values(of_class: type, json: Json, **converted: object) -> dict[str, Any]:
    """Picks a dataclass's fields from an answer, and reads the times among them."""
    values = {each.name: json.get(each.name) for each in dataclasses.fields(of_class)}
    times = {name: _time(text) for name, text in values.items() if name.endswith("_at") and text}
    return values | times | converted | {"json": json}
