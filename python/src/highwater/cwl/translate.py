"""Turns a job of cwltool into what Highwater needs to run it."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from cwltool import env_to_stdout, run_job
from cwltool.docker import DockerCommandLineJob
from cwltool.job import JobBase
from cwltool.process import Process, shortname
from cwltool.singularity import SingularityCommandLineJob
from cwltool.udocker import UDockerCommandLineJob
from cwltool.workflow import Workflow

from highwater.staged import Command, ExitRule, Needs
from highwater.staged.script import NODE_VARIABLES

_MIB = 1 << 20
_COPIED = ("WritableFile", "WritableDirectory")


def rules(process: Process, path: tuple[str, ...] = ()) -> Iterator[tuple[Process, str]]:
    """Yields each tool with the name of its step. A step of a subworkflow is named `OUTER.INNER`."""
    if isinstance(process, Workflow):
        for step in process.steps:
            yield from rules(step.embedded_tool, (*path, shortname(step.id)))
        return
    # A tool that runs by itself may have no name but a random one.
    identifier = str(process.tool.get("id", "_:"))
    own_name = "tool" if identifier.startswith("_:") else shortname(identifier).removesuffix(".cwl")
    yield process, ".".join(path) or own_name


def runs_under_a_daemon(job: JobBase) -> bool:
    """Docker and Podman start a container outside the job's cgroup, where it is neither measured nor capped."""
    return isinstance(job, DockerCommandLineJob) and not isinstance(job, UDockerCommandLineJob)


def needs(job: JobBase) -> Needs:
    resources = job.builder.resources
    requirement = job.get_requirement("ResourceRequirement")[0] or {}
    has_request = bool(requirement.get("ramMin") or requirement.get("ramMax")) or runs_under_a_daemon(job)
    processes = job.mpi_procs or 1
    entries = [entry for mapper in (job.pathmapper, job.generatemapper) if mapper for _, entry in mapper.items()]
    changes_inputs = job.inplace_update and any(entry.type in _COPIED for entry in entries)
    paths = {entry.resolved for entry in entries if entry.type in ("File", "Directory", *_COPIED)}
    return Needs(
        inputs=_outermost({path for path in paths if os.path.isabs(path)}),
        parameters=job.joborder,
        request_bytes=int(resources["ram"] * _MIB) * processes if has_request else None,
        cpus=resources["cores"] * processes,
        gpus=int(resources.get("cudaDeviceCount", 0)),
        timeout_s=job.timelimit or None,
        # An input that was changed in place cannot be put back.
        restart=not changes_inputs and not runs_under_a_daemon(job),
    )


def _outermost(paths: set[str]) -> set[str]:
    """Leaves out the files of a folder that is itself among the paths, so that they count once."""
    return {path for path in paths if not any(str(parent) in paths for parent in Path(path).parents)}


def copies(job: JobBase) -> dict[str, str | None]:
    """Returns what is staged in the output folder, with the inputs of those files and folders that are copies."""
    found: dict[str, str | None] = {}
    for _, entry in job.generatemapper.items() if job.generatemapper else []:
        if Path(entry.target).is_relative_to(job.builder.outdir):
            path = Path(job.outdir, Path(entry.target).relative_to(job.builder.outdir))
            found[str(path)] = entry.resolved if entry.type in _COPIED and os.path.isabs(entry.resolved) else None
    return found


def command(
    job: JobBase, argv: list[str], env: Mapping[str, str], stdin: str | None, stdout: str | None, stderr: str | None
) -> Command:
    successes = set(job.successCodes)
    if 0 not in [*job.temporaryFailCodes, *job.permanentFailCodes]:
        successes.add(0)
    env = dict(env)
    is_apptainer = isinstance(job, SingularityCommandLineJob)
    if is_apptainer:
        # The node adds to the tool's own values of these, and the script then passes them into the container.
        for name in NODE_VARIABLES:
            env.pop(name, None)
            if own := env.pop(f"SINGULARITYENV_{name}", None):
                env[name] = own
    id_files = [word.removeprefix("--cidfile=") for word in argv if word.startswith("--cidfile=")]
    return Command(
        argv=argv,
        workdir=job.outdir,
        env=env,
        # cwltool opens these from its own directory, and --log-dir may be relative.
        stdin=stdin and os.path.abspath(stdin),
        stdout=stdout and os.path.abspath(stdout),
        stderr=stderr and os.path.abspath(stderr),
        exit_rule=ExitRule(sorted(successes)),
        apptainer_tmp=job.tmpdir if is_apptainer else None,
        container_id_file=id_files[0] if id_files and runs_under_a_daemon(job) else None,
    )


def with_software(plain: Command, job_script: str, folder: str) -> Command:
    """Wraps a command in the script with which cwltool loads the packages of a `SoftwareRequirement`."""
    description = {
        "commands": plain.argv,
        "cwd": plain.workdir,
        "env": plain.env,
        "stdin_path": plain.stdin,
        "stdout_path": plain.stdout,
        "stderr_path": plain.stderr,
    }
    Path(folder, "job.json").write_text(json.dumps(description))
    Path(folder, "run_job.bash").write_text(job_script)
    for module in (run_job, env_to_stdout):
        shutil.copy(str(module.__file__), folder)
    return replace(plain, argv=["bash", "run_job.bash"], workdir=folder, env=None, stdin=None, redirects_itself=True)
