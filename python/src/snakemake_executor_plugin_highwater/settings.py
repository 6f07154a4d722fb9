"""The `--highwater-…` flags, and the values of `--cores` and `--jobs` where the user has left them out."""

import argparse
import inspect
import os
import sys
from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import ExecutorSettingsBase

import highwater
from snakemake_executor_plugin_highwater.nodes import Nodes

_PATH_VARIABLES = ("HIGHWATER_STATE_DIR", "HIGHWATER_TOKEN_FILE", "HIGHWATER_CA_FILE", "HIGHWATER_CONFIG")


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    # Snakemake makes flags from these annotations, and does not understand `str | None`.
    coordinator: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"metavar": "URL", "help": "A cluster's coordinator. Without one, jobs run on this machine."},
    )
    token_file: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"metavar": "FILE", "help": "The file with the token for the coordinator."}
    )
    ca_file: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"metavar": "FILE", "help": "The CA of the coordinator's certificate."}
    )
    plain_http: bool = field(
        default=False, metadata={"help": "Allow http:// to another host, where the token can be read on its way."}
    )
    state_dir: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"metavar": "DIR", "help": "The state directory of the local server."}
    )
    name: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={
            "metavar": "NAME",
            "help": "The pipeline's name, under which its memory is learned. The default is made from the "
            "Snakefile's path.",
        },
    )

    def __post_init__(self) -> None:
        # Snakemake may change its directory before the first job.
        self.target = highwater.Target(
            coordinator=self.coordinator,
            token_file=_absolute(self.token_file),
            ca_file=_absolute(self.ca_file),
            plain_http=self.plain_http,
            state_dir=_absolute(self.state_dir),
        )
        for name in _PATH_VARIABLES:
            if path := os.environ.get(name):
                os.environ[name] = os.path.abspath(path)
        if os.sep in os.environ.get("HIGHWATER_BINARY", ""):
            os.environ["HIGHWATER_BINARY"] = os.path.abspath(os.environ["HIGHWATER_BINARY"])
        self.cores_are_a_bound = True
        """False if `--cores` was chosen here, and so only limits the threads of each job."""
        if arguments := _command_line():
            self._complete(arguments)

    def _complete(self, arguments: argparse.Namespace) -> None:
        is_local, nodes = (True, Nodes()) if arguments.dryrun or arguments.touch else _look_at(self.target)
        if arguments.jobs == sys.maxsize:
            arguments.jobs = None
        if is_local and arguments.cores is None:
            # As under the local executor, `--jobs` alone is another name for `--cores`.
            arguments.cores, arguments.jobs = arguments.jobs, None
        if arguments.cores is None:
            arguments.cores = nodes.most_cpus or len(os.sched_getaffinity(0))
            self.cores_are_a_bound = False
        elif not is_local and nodes.most_cpus:
            arguments.max_threads = min(arguments.max_threads or nodes.most_cpus, nodes.most_cpus)


def _absolute(path: str | None) -> str | None:
    return os.path.abspath(os.path.expanduser(path)) if path else None


def _command_line() -> argparse.Namespace | None:
    """Returns the flags from which Snakemake is making these settings, or `None` under its Python API.

    A plugin has no other way to give `--cores` a default, and Snakemake refuses to start without one.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "get_settings":
            arguments = frame.f_locals.get("args")
            return arguments if isinstance(arguments, argparse.Namespace) else None
    return None


def _look_at(target: highwater.Target) -> tuple[bool, Nodes]:
    """Returns whether the target is the local server, and its nodes."""
    client = highwater.Client(target)
    try:
        return client.is_local, Nodes.from_json(client.request("GET", ["nodes"]))
    except highwater.HighwaterError:
        # A command such as `--unlock` needs no coordinator. One that runs jobs reports the cause before the first.
        return True, Nodes()
