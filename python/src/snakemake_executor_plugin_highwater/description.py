"""What Highwater is told about a Snakemake job, so that it can name the job and predict its memory."""

import hashlib
import inspect
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import highwater
from snakemake_executor_plugin_highwater import versions

BYTES_PER_MB = 1_000_000
"""Snakemake's `mem_mb` is in decimal megabytes."""

_LONGEST_NAME_BYTES = 200
_MOST_FILES_MEASURED_PER_FOLDER = 10_000
_LEAST_CPUS = 0.01
_SHOWS_MEMORY = re.compile(r"\{resources(?:[.\[]mem|[}:!])")


def pipeline_name(snakefile: str) -> str:
    """Returns the project's folder with a digest of the Snakefile's path, such as `rnaseq-3f9a1c20`."""
    path = Path(snakefile if "://" in snakefile else os.path.realpath(snakefile))
    project = path.parent.parent if path.parent.name == "workflow" else path.parent
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", project.name).strip("-")[:40] or "snakemake"
    return f"{readable}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"


def members(job: Any) -> list[Any]:
    """Returns the jobs of a group, which pipes or services connect, or else the job itself."""
    return sorted(job.jobs, key=lambda member: member.rule.name) if job.is_group() else [job]


def describe(job: Any, offered_resources: Iterable[str]) -> highwater.Job:
    """Returns the job without its command. Its name, such as `align[sample=s1]`, may not be unique."""
    jobs = members(job)
    rule = _printable("+".join(dict.fromkeys(member.rule.name for member in jobs)))
    wildcards = {name: value for member in jobs for name, value in member.wildcards_dict.items()}
    values = ",".join(f"{name}={value}" for name, value in sorted(wildcards.items()))
    requests_mb = [_request_mb(member) for member in jobs]
    counts = {name: job.resources.get(name) for name in offered_resources}
    return highwater.Job(
        name=f"{rule}[{_printable(values)}]" if values else rule,
        rule=rule,
        argv=[],
        input_bytes=sum(map(_size, set(job.input))),
        features={"threads": job.threads},
        request_bytes=sum(requests_mb) * BYTES_PER_MB or None,
        knows_request=any(mb and _sees_memory(member) for mb, member in zip(requests_mb, jobs, strict=True)),
        cpus=max(job.threads, _LEAST_CPUS),
        # Snakemake sets those that it wants.
        thread_variables=False,
        resources={name: count for name, count in counts.items() if isinstance(count, int) and count > 0},
    )


def _printable(text: str) -> str:
    printable = "".join(character if character.isprintable() else "?" for character in text)
    return printable.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")


def _request_mb(job: Any) -> int:
    """Returns the memory that the user has asked for, or 0."""
    mem_mb = job.resources.get("mem_mb")
    if not isinstance(mem_mb, int) or mem_mb <= 0:
        return 0
    # A command that names Snakemake's guess sizes itself by it, so the figure matters whoever chose it.
    return 0 if versions.guesses_memory(job.rule) and not _names_memory(job) else mem_mb


def _sees_memory(job: Any) -> bool:
    # Scripts, wrappers, notebooks and `run` blocks are given all resources.
    return not job.is_shell or _names_memory(job)


def _names_memory(job: Any) -> bool:
    """Returns true if the job's command or params may depend on its memory resource."""
    if any(callable(param) and _takes_resources(param) for param in job.rule.params):
        return True
    if not job.is_shell:
        return False
    # The same figure may also have reached both the resource and the command from the configuration.
    has_figure = re.search(rf"(?<!\d){job.resources.mem_mb}[mM]|-Xmx", job.shellcmd)
    return bool(has_figure or _SHOWS_MEMORY.search(job.rule.shellcmd))


def _takes_resources(function: Any) -> bool:
    try:
        return "resources" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def _size(path: str) -> int:
    files = islice(_files_in(path), _MOST_FILES_MEASURED_PER_FOLDER) if os.path.isdir(path) else [path]
    total = 0
    for file in files:
        with suppress(OSError):
            total += os.path.getsize(file)
    return total


def _files_in(folder: str) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        yield from (os.path.join(parent, name) for name in names)
