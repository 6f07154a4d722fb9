"""Runs the jobs of engines that stage files into a job's folders before it starts, as cwltool and miniwdl do.

Each job is a shell script in a private folder. At a restart the script first puts the staged folders back as they were.
The command and its environment are only in that script, so no secret among them reaches the coordinator's store.
"""

from highwater.staged.job import Ending, Needs, StagedJob
from highwater.staged.script import Command, ExitRule
from highwater.staged.session import Session

__all__ = ["Command", "Ending", "ExitRule", "Needs", "Session", "StagedJob"]
