"""The parts of Snakemake that differ between its versions."""

import inspect
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import snakemake.common
import snakemake.resources


def finish(workflow: Any, coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Runs one of Snakemake's coroutines in this thread."""
    return (getattr(workflow, "async_run", None) or snakemake.common.async_run)(coroutine)


def global_resource(workflow: Any, name: str) -> object:
    """Returns the value that `--resources` has given."""
    resource = workflow.global_resources.get(name)
    return getattr(resource, "value", resource)


def guesses_memory(rule: Any) -> bool:
    """Any use of `--default-resources` gives all rules a formula for memory, which the user has not written."""
    resource = rule.resources.get("mem_mb")
    function = getattr(resource, "_evaluator", resource)
    if not inspect.isfunction(function):
        return False
    if hasattr(snakemake.resources, "Resources"):
        defaults = snakemake.resources.Resources.DEFAULTS["full"]
    else:
        defaults = snakemake.resources.DefaultResources.defaults
    formula = defaults.get("mem") or defaults.get("mem_mb")
    enclosed = inspect.getclosurevars(inspect.unwrap(function)).nonlocals.values()
    return any(isinstance(value, str) and value == formula for value in enclosed)


def incomplete_outputs(workflow: Any, job: Any) -> list[str]:
    """Returns the outputs that an earlier call of Snakemake has left unfinished."""
    found = finish(workflow, workflow.persistence.incomplete(job))
    if isinstance(found, bool):
        return list(job.output) if found else []
    return [file for file in found if file]


def unmark_incomplete(persistence: Any, file: str) -> None:
    if hasattr(persistence, "_unmark_incomplete"):
        persistence._unmark_incomplete(persistence._get_key(file))
    else:
        persistence._delete_record(persistence._incomplete_path, file)


def backup_path(persistence: Any, file: str) -> Path | None:
    """Returns where Snakemake keeps an `update()` output while its job runs, if this version does."""
    if not hasattr(persistence, "_get_backup_path"):
        return None
    return Path(persistence._get_backup_path(Path(file))).absolute()
