"""The shell lines that run on the node before a job's command, in the job's first process."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from shlex import join, quote

# Linux allows one argument 128 KiB, and all of them together 2 MiB by default.
_LONGEST_INLINE_BYTES = 60_000
_PATHS_PER_COMMAND = 200


def each(command: str, paths: Iterable[str]) -> list[str]:
    """Returns the lines that apply a command such as `rm -f` to any number of paths."""
    paths = list(paths)
    batches = (paths[start : start + _PATHS_PER_COMMAND] for start in range(0, len(paths), _PATHS_PER_COMMAND))
    return [f"{command} -- {join(batch)} || exit" for batch in batches]


def copy(source: str, target: str) -> str:
    return f"cp -RPp -- {quote(source)} {quote(target)} || exit"


def on_restart(lines: Sequence[str]) -> list[str]:
    return ['if [ "$HIGHWATER_TASK_ATTEMPT" != 1 ]; then', *lines, "fi"] if lines else []


def wait_for(paths: Sequence[str], seconds: int) -> list[str]:
    """Gives a shared file system time to show files that another host has written."""
    if not paths:
        return []
    return [
        "waited=0",
        f"for path in {join(paths)}; do",
        f'while [ ! -e "$path" ] && [ $waited -lt {seconds} ]; do sleep 1; waited=$((waited + 1)); done',
        "done",
    ]


def make_tmpdir() -> list[str]:
    return ['[ -z "$TMPDIR" ] || [ -d "$TMPDIR" ] || mkdir -p -- "$TMPDIR" || exit']


def unset(names: Iterable[str]) -> list[str]:
    return [f"unset {name}" for name in sorted(names) if name.isascii() and name.isidentifier()]


def before(argv: Sequence[str], lines: Sequence[str], spare_file: Path) -> list[str]:
    """Returns a command that runs the lines and then becomes `argv`. Many lines are put into `spare_file`."""
    if not lines:
        return list(argv)
    # Other shells would drop the functions that the user's bash has exported, such as `module`.
    shell = shutil.which("bash") or "/bin/sh"
    script = "\n".join([*lines, 'exec "$@"'])
    if len(encoded := script.encode(errors="surrogateescape")) <= _LONGEST_INLINE_BYTES:
        return [shell, "-c", script, "highwater", *argv]
    spare_file.write_bytes(encoded)
    return [shell, str(spare_file), *argv]
