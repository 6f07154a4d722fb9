"""The script of a staged job, run here as a node would run it."""

import os
import subprocess

import pytest

from highwater.staged import Command, ExitRule, Needs, StagedJob

PATH = "/usr/bin:/bin"


@pytest.fixture
def out(tmp_path):
    folder = tmp_path / "it's a [folder] $HOME *"
    folder.mkdir()
    return folder


def staged(out, *argv, copies=None, **fields):
    command = Command(argv=argv, workdir=str(out), **fields)
    return StagedJob(command, Needs(), [str(out)], copies or {}, str(out.parent)).job("rule", "name")


def attempt(job, number=1):
    env = ({} if job.clear_env else {"PATH": PATH}) | dict(job.env) | {"HIGHWATER_TASK_ATTEMPT": str(number)}
    return subprocess.run(job.argv, cwd=job.workdir, env=env, capture_output=True, text=True, check=False)


def contents(folder):
    return {
        path: (path.lstat().st_mode, os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def test_a_restart_finds_the_folder_as_the_first_attempt_did(out):
    inputs = out.parent / "inputs"
    inputs.mkdir()
    (inputs / "large").write_bytes(b"x" * (2 << 20))
    (out / "copied").mkdir()
    (out / "copied/large").write_bytes(b"x" * (2 << 20))
    (out / ".literal").write_text("text")
    (out / ".literal").chmod(0o400)
    (out / "linked").symlink_to(inputs)
    before, inputs_before = contents(out), contents(inputs)
    damage = "echo more >>copied/large; rm -f .literal; mkdir ..new; touch ..new/a .b; chmod 500 ..new"
    job = staged(
        out,
        "sh",
        "-c",
        f'[ "$HIGHWATER_TASK_ATTEMPT" = 2 ] || {{ {damage}; }}',
        copies={str(out / "copied"): str(inputs)},
    )
    assert not list(job.argv[1].parent.rglob("large")), "a large copy is not copied once more"

    assert attempt(job).returncode == 0
    assert contents(out) != before
    assert attempt(job, 2).returncode == 0
    assert contents(out) == before
    assert contents(inputs) == inputs_before


def test_the_command_gets_exactly_its_environment_and_arguments_and_neither_is_stored(out):
    env = {"PATH": PATH, "odd.name": "a\nb", "SECRET": "it's $(hidden)", "IFS": "x"}
    job = staged(out, "env", "-0", "WORD=`hidden` 'too'", env=env)
    seen = dict(each.split("=", 1) for each in attempt(job).stdout.split("\0")[:-1])
    assert seen == env | {"WORD": "`hidden` 'too'", "HIGHWATER_TASK_ATTEMPT": "1"}
    assert "hidden" not in str(job.to_json())


def test_a_program_may_have_an_equals_sign_in_its_name(out):
    (out / "a=b").symlink_to("/bin/echo")
    assert attempt(staged(out, "./a=b", "ran")).stdout == "ran\n"


@pytest.mark.parametrize(("successes", "status", "seen"), [([3], 3, 0), ([3], 0, 1), ([0], 4, 4), (None, 9, 0)])
def test_highwater_sees_a_success_where_the_engine_does(out, successes, status, seen):
    job = staged(out, "sh", "-c", f"exit {status}", exit_rule=ExitRule(successes))
    assert attempt(job).returncode == seen
    assert (job.argv[1].parent / "status").read_text() == f"{status}\n"


def test_a_missing_program_is_no_success_whatever_statuses_are_accepted(out):
    done = attempt(staged(out, "no-such-program", exit_rule=ExitRule(None)))
    assert (done.returncode, done.stderr) == (127, "'no-such-program' not found\n")


def test_the_end_of_a_captured_stderr_reaches_the_log_only_after_a_failure(out):
    for status, log in [(0, ""), (1, "said\n")]:
        job = staged(out, "sh", "-c", f"echo said >&2; exit {status}", stderr=str(out / "err"))
        assert attempt(job).stderr == log
        assert (out / "err").read_text() == "said\n"


def test_a_daemon_is_told_to_kill_the_container_of_a_job_that_is_ended(machine):
    client = machine.write(
        "client", '#!/bin/sh\n[ "$1" = run ] || { echo "$@" >told; exit; }\necho c1 >id; echo $$ >pid; exec sleep 600\n'
    )
    client.chmod(0o755)
    job = staged(machine.work, str(client), "run", container_id_file=str(machine.work / "id"))
    process = machine.start(*job.argv, env={"PATH": PATH, "HIGHWATER_TASK_ATTEMPT": "1"})
    machine.await_pid("pid")
    os.killpg(process.pid, 15)
    assert process.wait() != 0
    assert machine.read("told") == "kill c1\n"
