"""`snakemake --executor highwater`. Each test starts Snakemake, so further ones are in slow_snakemake.py."""

import signal
import subprocess

import highwater
from snakemake_executor_plugin_highwater.description import pipeline_name
from snakemake_runs import HIGHWATER, MB, OUT_OF_MEMORY, cluster_flags, compare_everything, last_jobs


def test_many_features_give_the_files_of_the_local_executor(machine, monkeypatch):
    done = compare_everything(machine, monkeypatch)

    assert sorted(done.stdout.splitlines()) == ["this is a run block", "this is stdout"]
    assert done.stderr.count("this is stderr\n") == 1
    client = highwater.Client()
    [run] = client.runs()
    assert run.succeeded
    assert client.request("GET", ["runs", run.id, "usage"])["text"].strip() in done.stderr
    jobs = last_jobs()
    assert {"upper[part=a]", "python_script", "run_block", "consumer+producer"} <= jobs.keys()
    assert (jobs["surroundings"].cpus, jobs["surroundings"].request_bytes) == (4, 20 * MB)


def test_a_restarted_job_finds_its_files_as_its_first_attempt_did(machine):
    machine.write("kept.txt", "earlier\n")
    machine.write("kept_by_run/file", "earlier\n")
    machine.write(
        "Snakefile",
        f"""
FAIL_ONCE = '''; if [ $HIGHWATER_TASK_ATTEMPT = 1 ]; then {OUT_OF_MEMORY}; fi'''
rule all:
    input: "new.txt", "new_by_run.txt"
rule direct:
    output: "new.txt", update("kept.txt"), update("fresh.txt"), directory("folder"), "folder/deep/inner.txt"
    log: "log.txt"
    shell: "echo once | tee -a new.txt kept.txt fresh.txt {{log}} {{output[4]}}; mkdir folder/made" + FAIL_ONCE
rule long_way:
    output: "new_by_run.txt", update(directory("kept_by_run"))
    run: shell("echo once | tee -a new_by_run.txt kept_by_run/file" + FAIL_ONCE)
""",
    )

    done = machine.run(*HIGHWATER, "--default-resources")

    for name in ["new.txt", "fresh.txt", "log.txt", "folder/deep/inner.txt", "new_by_run.txt"]:
        assert machine.read(name) == "once\n", name
    assert machine.read("kept.txt") == machine.read("kept_by_run/file") == "earlier\nonce\n"
    assert done.stdout == "once\nonce\n"
    assert "Highwater started direct 2 times: out of memory, then succeeded" in done.stderr
    assert [(job.attempts, job.request_bytes) for job in last_jobs().values()] == [(2, None)] * 2


def test_term_ends_running_jobs_and_spares_the_results_of_waiting_ones(machine, cluster):
    for name in "ab":
        machine.write(f"{name}.txt", "earlier\n")
    machine.write(
        "Snakefile",
        """
rule all:
    input: "a.txt", "b.txt"
rule slow:
    output: "{name}.txt"
    shell: "echo partial > {output}; echo $$ > pid; exec sleep 600"
""",
    )
    command = [*HIGHWATER, *cluster_flags(cluster), "--cores", "1", "--forceall"]
    snakemake = machine.start(*command, stderr=subprocess.DEVNULL)
    pid = machine.await_pid("pid")
    machine.eventually(lambda: len(last_jobs(cluster.target)) == 2)

    snakemake.send_signal(signal.SIGTERM)

    assert snakemake.wait(60) == 1
    assert not machine.is_alive(pid)
    assert [path.read_text() for path in machine.work.glob("*.txt")] == ["earlier\n"]
    assert list(machine.work.glob(".snakemake/incomplete/*")) == []


def test_a_pipeline_is_named_after_its_project_and_differs_from_a_namesake(tmp_path):
    (tmp_path / "link").symlink_to("one")
    name = pipeline_name(f"{tmp_path}/one/RNA seq/workflow/Snakefile")
    assert name.startswith("RNA-seq-")
    assert name == pipeline_name(f"{tmp_path}/link/RNA seq/workflow/Snakefile")
    assert name != pipeline_name(f"{tmp_path}/two/RNA seq/workflow/Snakefile")
