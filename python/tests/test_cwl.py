"""`highwater-cwl`, with the real cwltool."""

import json
import os
import subprocess
from pathlib import Path

MIB = 1 << 20


def tool(script, inputs=None, **fields):
    """Returns a tool that runs shell text, with its inputs as arguments and its stdout as the output `out`."""
    bound = {name: {"type": kind, "inputBinding": {"position": 1}} for name, kind in (inputs or {}).items()}
    plain = {"baseCommand": ["sh", "-c", script, "sh"], "inputs": bound, "outputs": {"out": "stdout"}, "stdout": "out"}
    return {"class": "CommandLineTool", **plain, **fields}


def scatter(run):
    return {
        "class": "Workflow",
        "requirements": {"ScatterFeatureRequirement": {}},
        "inputs": {"items": "int[]"},
        "outputs": {"out": {"type": "File[]", "outputSource": "each/out"}},
        "steps": {"each": {"run": run, "scatter": "item", "in": {"item": "items"}, "out": ["out"]}},
    }


def command(machine, document, inputs=None, *options):
    machine.write("flow.cwl", json.dumps({"cwlVersion": "v1.2", **document}))
    machine.write("inputs.json", json.dumps(inputs or {}))
    temporary = [] if "HIGHWATER_COORDINATOR" in os.environ else [f"--tmpdir-prefix={machine.root}/tmp/"]
    return ["highwater-cwl", "--outdir=results", *temporary, *options, "flow.cwl", "inputs.json"]


def texts(stdout, name="out"):
    files = json.loads(stdout)[name]
    return [Path(file["path"]).read_text() for file in (files if isinstance(files, list) else [files])]


def jobs(machine):
    return {job["name"]: job for job in machine.json("jobs", "list", "last")["jobs"]}


def test_a_workflow_is_one_run_whose_jobs_run_side_by_side(machine):
    # Neither job can end before the other has started.
    meet = f"touch {machine.work}/$1; until [ -e {machine.work}/$((3 - $1)) ]; do sleep 0.02; done; echo $1; exit 7"
    flow = scatter(tool(meet, {"item": "int"}, successCodes=[7], hints={"ResourceRequirement": {"ramMin": 20}}))
    flow["outputs"]["all"] = {"type": "File", "outputSource": "gather/out"}
    flow["steps"]["gather"] = {
        "run": tool(
            'echo aside >&2; cat - "$@"; echo "$GIVEN ${OUTER-unset} $HIGHWATER_TASK_THREADS"; ls -A',
            {"parts": "File[]"},
            stdin="$(inputs.parts[1].path)",
            requirements={"EnvVarRequirement": {"envDef": {"GIVEN": "a b"}}, "ResourceRequirement": {"coresMin": 64}},
        ),
        "in": {"parts": "each/out"},
        "out": ["out"],
    }
    done = machine.run(*command(machine, flow, {"items": [1, 2]}), env=os.environ | {"OUTER": "set"})

    assert texts(done.stdout) == ["1\n", "2\n"]
    assert texts(done.stdout, "all") == ["2\n1\n2\na b unset 8\nout\n"]
    assert "aside\n" in done.stderr and "equested" in done.stderr.partition("Final process status")[2]
    run = machine.json("status", "last")
    assert (run["name"], run["state"]) == ("flow", "succeeded")
    assert {name: (job["rule"], job["state"], job["request_bytes"]) for name, job in jobs(machine).items()} == {
        "each": ("each", "succeeded", 20 * MIB),
        "each_2": ("each", "succeeded", 20 * MIB),
        "gather": ("gather", "succeeded", None),
    }
    assert not list((machine.root / "tmp").iterdir())


def test_a_tool_that_runs_out_of_memory_starts_again_from_its_staged_files(machine):
    machine.write("notes", "original\n")
    script = (
        'cat notes literal; ls -A . "$TMPDIR" | grep -v /; '
        'echo more >>notes; rm -f literal; touch left "$TMPDIR/left"; '
        # The node takes this report of a program for the same as a kill at the cap.
        '[ "$HIGHWATER_TASK_ATTEMPT" != 1 ] || { echo "FATAL ERROR: JavaScript heap out of memory" >&2; exit 134; }'
    )
    listing = [{"entry": "$(inputs.notes)", "writable": True}, {"entryname": "literal", "entry": "text\n"}]
    requirements = {"InitialWorkDirRequirement": {"listing": listing}, "ResourceRequirement": {"ramMin": 16}}
    document = tool(script, {"notes": "File"}, requirements=requirements, stderr="err")
    done = machine.run(*command(machine, document, {"notes": {"class": "File", "path": "notes"}}))

    assert texts(done.stdout) == ["original\ntext\n.:\nerr\nliteral\nnotes\nout\n\n"]
    assert jobs(machine)["flow.cwl"]["attempts"] == 2
    assert machine.read("notes") == "original\n"


def test_a_tool_that_has_changed_its_input_is_not_started_again(machine):
    machine.write("notes", "original\n")
    script = 'echo more >>"$1"; echo "FATAL ERROR: JavaScript heap out of memory" >&2; exit 134'
    document = tool(script, {"notes": "File"}, requirements={"ResourceRequirement": {"ramMin": 16}})
    done = machine.run(*command(machine, document, {"notes": {"class": "File", "path": "notes"}}), check=False)
    assert done.returncode == 1 and machine.read("notes") == "original\nmore\n"


def test_after_a_failure_the_jobs_that_have_not_started_are_withdrawn(machine):
    flow = scatter(tool("sleep 600", {"item": "int"}, requirements={"ToolTimeLimit": {"timelimit": 1}}))
    done = machine.run(*command(machine, flow, {"items": list(range(30))}, "--highwater-cpus=1"), check=False)

    assert done.returncode == 1 and "exceeded time limit of 1 seconds" in done.stderr
    started = [job for job in jobs(machine).values() if job["attempts"]]
    assert len(started) < 10 and done.stderr.count("Job error") == len(started)
    assert machine.json("status", "last")["state"] == "failed"


def test_equal_jobs_share_an_entry_of_the_cache(machine):
    flow = scatter(tool("echo $1", {"item": "int"}))
    done = machine.run(*command(machine, flow, {"items": [1, 1, 2]}, "--cachedir=cache"))
    assert texts(done.stdout) == ["1\n", "1\n", "2\n"]
    assert len(jobs(machine)) == 2


def test_the_jobs_end_when_the_runner_is_interrupted(machine):
    argv = command(machine, tool(f"echo $$ >{machine.work}/pid; exec sleep 600"))
    runner = machine.start(*argv, stderr=subprocess.PIPE, text=True)
    machine.assert_interrupt_ends_the_job(runner)


def test_on_a_cluster_a_job_works_in_a_shared_folder_and_outlives_the_coordinator(machine, cluster, monkeypatch):
    monkeypatch.setenv("HIGHWATER_COORDINATOR", cluster.url)
    monkeypatch.setenv("HIGHWATER_TOKEN_FILE", str(cluster.token_file))
    script = f"echo $$ >>{machine.work}/pid; until [ -e {machine.work}/go ]; do sleep 0.02; done; pwd"
    runner = machine.start(*command(machine, tool(script)), stdout=subprocess.PIPE, text=True)
    pid = machine.await_pid("pid")
    cluster.restart_coordinator()
    machine.write("go", "")

    [folder] = texts(runner.communicate()[0])
    assert runner.returncode == 0 and machine.read("pid") == f"{pid}\n"
    assert folder.startswith(f"{machine.work}/highwater-cwl-")
    assert not list(machine.work.glob("highwater-cwl-*"))
