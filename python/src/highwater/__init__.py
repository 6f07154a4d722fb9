"""A client for Highwater, the workflow scheduler that learns how much memory each task needs.

`Client` starts, watches and cancels runs of workflow files. `OpenRun` is for engines, which add jobs as they go.
"""

from highwater.client import Client
from highwater.errors import HighwaterError, Refused, RunEnded, Unreachable
from highwater.jobs import After, Job, Throttle
from highwater.open_run import OpenRun
from highwater.packaged import binary
from highwater.program import Target
from highwater.status import Attempt, JobStatus, Pause, Run, Task, Usage, UsageFigures

__all__ = [
    "After",
    "Attempt",
    "Client",
    "HighwaterError",
    "Job",
    "JobStatus",
    "OpenRun",
    "Pause",
    "Refused",
    "Run",
    "RunEnded",
    "Target",
    "Task",
    "Throttle",
    "Unreachable",
    "Usage",
    "UsageFigures",
    "binary",
]
