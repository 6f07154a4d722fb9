"""The backend of miniwdl, with the real miniwdl."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

FLOW = """version 1.2
workflow flow {
  input { File text  Directory folder }
  scatter (i in [1, 2]) { call count { text, folder, i } }
  call again
  output { Array[String] lines = count.line  Array[File] first = count.first  File made = again.made }
}
task count {
  input { File text  Directory folder  Int i }
  env String given = "it's $given"
  command <<<
    echo ~{i} $(ls -A | grep -v ^_miniwdl) $(find ~{folder} -type f | wc -l) $(cat ~{write_lines(["w"])}) "$given"
    head -n 1 ~{text} >first.txt
    (echo spoilt >>~{text}) 2>/dev/null
    # The node takes this report of a program for the same as a kill at the cap.
    if mkdir WORK/~{i} 2>/dev/null; then echo "FATAL ERROR: JavaScript heap out of memory" >&2; exit 134; fi
    exit 3
  >>>
  requirements { memory: "20 MiB"  return_codes: [3] }
  output { String line = read_string(stdout())  File first = glob("*.txt")[0] }
}
task again {
  command <<<
    echo ~{task.attempt} >>made
    echo $PWD/made
    [ ~{task.attempt} = 1 ]
  >>>
  requirements { max_retries: 1 }
  output { File made = read_string(stdout()) }
}
"""


@pytest.fixture
def wdl(machine, monkeypatch):
    """Returns a function that writes a document, and gives the command that runs it."""
    monkeypatch.setenv("MINIWDL__SCHEDULER__CONTAINER_BACKEND", "highwater")
    monkeypatch.setenv("MINIWDL__SINGULARITY__EXE", '["not-installed"]')

    def command(text, *arguments):
        machine.write("flow.wdl", text.replace("WORK", str(machine.work)))
        return ["miniwdl", "run", "flow.wdl", *arguments]

    return command


def task(script, runtime=""):
    return (
        f"version 1.1\ntask one {{ command <<< {script} >>> runtime {{ {runtime} }} output {{ File out = stdout() }} }}"
    )


@pytest.mark.parametrize("inputs", ["mounted", "copied"])
def test_a_workflow_is_one_run_whose_tasks_start_afresh_and_leave_their_inputs_alone(machine, wdl, monkeypatch, inputs):
    assert shutil.which("bwrap"), "this test needs bubblewrap"
    if inputs == "copied":
        machine.write("bin/bwrap", "#!/bin/sh\nexit 1\n").chmod(0o755)
        monkeypatch.setenv("PATH", f"{machine.work}/bin:{os.environ['PATH']}")
    machine.write("text", "one\ntwo\n")
    machine.write("folder/a", "")
    machine.write("folder/below/b", "")
    done = machine.run(*wdl(FLOW, "text=text", "folder=folder"))

    outputs = json.loads(done.stdout)["outputs"]
    assert outputs["flow.lines"] == ["1 2 w it's $given", "2 2 w it's $given"]
    assert [Path(path).read_text() for path in outputs["flow.first"]] == ["one\n", "one\n"]
    assert Path(outputs["flow.made"]).read_text() == "1\n"
    assert machine.read("text") == "one\ntwo\n"
    assert ("copies of its inputs" in done.stderr) == (inputs == "copied")
    assert "without a container" in done.stderr and "equested" in done.stderr.rpartition(" done")[2]
    run = machine.json("status", "last")
    assert (run["name"], run["state"]) == ("flow", "succeeded")
    jobs = machine.json("jobs", "list", "last")["jobs"]
    assert sorted((job["rule"], job["state"], job["attempts"], job["request_bytes"]) for job in jobs) == [
        ("again", "failed", 1, None),
        ("again", "succeeded", 1, None),
        ("count", "succeeded", 2, 20 << 20),
        ("count", "succeeded", 2, 20 << 20),
    ]


def test_a_task_with_an_image_runs_on_the_node_only_if_the_user_says_so(machine, wdl, monkeypatch):
    argv = wdl(task("touch WORK/ran; exit 5", 'docker: "ubuntu:22.04"'))
    refused = machine.run(*argv, check=False)
    assert refused.returncode == 2 and "asks for the image ubuntu:22.04" in refused.stderr
    assert not (machine.work / "ran").exists()

    monkeypatch.setenv("MINIWDL__HIGHWATER__CONTAINERS", "none")
    assert machine.run(*argv, check=False).returncode == 5
    assert machine.json("status", "last")["state"] == "failed"


def test_the_jobs_end_when_miniwdl_is_interrupted(machine, wdl):
    runner = machine.start(*wdl(task("echo $$ >WORK/pid; exec sleep 600")), stderr=subprocess.PIPE, text=True)
    machine.assert_interrupt_ends_the_job(runner)


def test_a_task_outlives_the_coordinator(machine, wdl, cluster, monkeypatch):
    monkeypatch.setenv("HIGHWATER_COORDINATOR", cluster.url)
    monkeypatch.setenv("HIGHWATER_TOKEN_FILE", str(cluster.token_file))
    runner = machine.start(*wdl(task("echo $$ >>WORK/pid; until [ -e WORK/go ]; do sleep 0.02; done")))
    pid = machine.await_pid("pid")
    cluster.restart_coordinator()
    machine.write("go", "")
    assert runner.wait() == 0 and machine.read("pid") == f"{pid}\n"
