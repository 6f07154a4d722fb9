"""Writes the script that a node runs for a job. It needs only a POSIX shell and its usual tools. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from shlex import join, quote

NODE_VARIABLES = ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "CUDA_VISIBLE_DEVICES")
"""The node sets these or adds to them, so the script must leave them as it finds them."""
_HEAP_MARK = "HIGHWATER_TASK_HEAP_MARK"
# A shell exports these by itself.
_SHELL_VARIABLES = ("PWD", "OLDPWD", "SHLVL", "_")
# Highwater reads this much of a log's end for a program's report that it ran out of memory.
_STDERR_TAIL_BYTES = 16384


@dataclass(frozen=True)
class ExitRule:
    """Says which exit statuses the engine takes for a success."""

    successes: Collection[int] | None = (0,)
    """`None` stands for all."""

    def is_success(self, status: int) -> bool:
        return self.successes is None or status in self.successes


@dataclass(frozen=True, kw_only=True)
class Command:
    """What a job runs. All paths are absolute."""

    argv: Sequence[str]
    workdir: str
    env: Mapping[str, str] | None = None
    """The whole environment. With `None` the command has the environment of the engine."""
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    redirects_itself: bool = False
    """The command sends its output to `stdout` and `stderr` by itself, so the script only empties them."""
    exit_rule: ExitRule = field(default_factory=ExitRule)
    apptainer_tmp: str | None = None
    """If the command starts an Apptainer container, the folder that is its /tmp."""
    container_id_file: str | None = None
    """If the command has a daemon such as Docker's start a container, the file that gets the container's id."""


@dataclass(frozen=True)
class Snapshot:
    """How to put a folder back as it was before the first attempt."""

    folder: str
    copy: str | None
    """A copy of the folder without the files in `origins`, or `None` if the folder was empty."""
    origins: Mapping[str, str]
    """The large files in the folder that are copies of inputs, each with the input that it was copied from."""


def script(command: Command, snapshots: Sequence[Snapshot], status_file: str) -> str:
    """Returns the script. It writes `status_file` only if the command was started and has ended."""
    lines = [
        "set -e",
        # The command's own PATH need not have the tools that this script uses.
        'own_path=$PATH; PATH="$PATH:/usr/bin:/bin"',
        'if [ "$HIGHWATER_TASK_ATTEMPT" != 1 ]; then',
        f"rm -f {quote(status_file)}",
        *(line for snapshot in snapshots for line in _restore(snapshot)),
        "fi",
        f"cd {quote(command.workdir)}",
        *(f": >{quote(stream)}" for stream in (command.stdout, command.stderr) if stream),
        *_find_program(command.argv[0]),
        *(_pass_into_apptainer() if command.apptainer_tmp else []),
        "set +e",
        *_run(command),
        "status=$?",
        f'echo "$status" >{quote(status_file)}',
        *(_pass_heap_mark_out(command.apptainer_tmp) if command.apptainer_tmp else []),
        *_exit(command),
    ]
    return "\n".join(lines) + "\n"


def _restore(snapshot: Snapshot) -> list[str]:
    # The folder itself stays, since it may be this script's working directory.
    folder = quote(snapshot.folder)
    lines = [
        f"mkdir -p {folder}",
        f"find {folder}/. -type d ! -perm -700 -exec chmod u+rwx {{}} \\;",
        f"rm -rf {folder}/* {folder}/.[!.]* {folder}/..?*",
    ]
    if snapshot.copy:
        lines.append(f"cp -RPp {quote(snapshot.copy)}/. {folder}")
    for path, origin in snapshot.origins.items():
        lines += [f"cp {quote(origin)} {quote(path)}", f"chmod u+w {quote(path)}"]
    return lines


def _find_program(program: str) -> list[str]:
    """A missing program must not look like a program that has exited with 127, which an engine may accept."""
    message = quote(f"{program!r} not found")
    return [
        f"PATH=$own_path command -v -- {quote(program)} >/dev/null || {{ printf '%s\\n' {message} >&2; exit 127; }}"
    ]


def _pass_into_apptainer() -> list[str]:
    """An engine clears a container's environment, but it needs the heap size and the GPUs that the node has chosen."""
    lines = ["export APPTAINER_NO_EVAL=1 SINGULARITY_NO_EVAL=1"]
    for name in (*NODE_VARIABLES, _HEAP_MARK):
        exports = f'export APPTAINERENV_{name}="${name}" SINGULARITYENV_{name}="${name}"'
        lines.append(f'if [ -n "${{{name}+set}}" ]; then {exports}; fi')
    return lines


def _pass_heap_mark_out(container_tmp: str) -> list[str]:
    """A JVM whose heap runs out makes a file in its /tmp, and the node looks for that file in its own."""
    return [f'if [ -f {quote(container_tmp)}/"${{{_HEAP_MARK}##*/}}" ]; then : >"${_HEAP_MARK}"; fi']


def _run(command: Command) -> list[str]:
    settings = ['PATH="$own_path"']
    if command.env is not None:
        own = {name: value for name, value in command.env.items() if name not in NODE_VARIABLES}
        settings = [f"-u{name}" for name in _SHELL_VARIABLES] + ["--"]
        settings += [quote(f"{name}={value}") for name, value in own.items()]
    # `env` would take a program whose name has an equals sign for a variable.
    argv = ["nice", "-n", "0", *command.argv] if "=" in command.argv[0] else command.argv
    # The command has a line to itself, where the node finds it when it looks for the scripts that start JVMs.
    start = f"(exec env {' '.join(settings)} \\\n{join(argv)}\n){_redirections(command)}"
    if command.container_id_file is None:
        # With a trap the shell waits for the command, which gets the same signal and so has its whole grace period.
        return ["trap : TERM", start]
    # The container is no child of this script, so only its daemon can end it.
    kill = f'{quote(command.argv[0])} kill "$(cat {quote(command.container_id_file)})" >/dev/null'
    return [f"trap {quote(kill)} TERM", f"{start} &", 'wait "$!"']


def _redirections(command: Command) -> str:
    text = f" <{quote(command.stdin)}" if command.stdin else ""
    if command.redirects_itself:
        return text
    if command.stdout:
        text += f" >{quote(command.stdout)}"
    if command.stderr:
        text += " 2>&1" if command.stderr == command.stdout else f" 2>{quote(command.stderr)}"
    return text


def _exit(command: Command) -> list[str]:
    """Highwater shows and learns a job by its exit status, so that must follow the engine's rule."""
    successes = command.exit_rule.successes
    if successes is None:
        return ["exit 0"]
    lines = [f'if [ "$status" = {status:d} ]; then exit 0; fi' for status in successes]
    if command.stderr:
        lines.append(f"tail -c {_STDERR_TAIL_BYTES} {quote(command.stderr)} >&2")
    return [*lines, 'exit "$((status == 0 ? 1 : status))"']
