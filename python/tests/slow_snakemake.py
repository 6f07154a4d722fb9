"""Tests of the Snakemake executor that take too long for CI. tests/system/snakemake/run runs them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import highwater
from snakemake_runs import (
    HIGHWATER,
    MB,
    OUT_OF_MEMORY,
    cluster_flags,
    compare,
    compare_everything,
    files_in,
    last_jobs,
)

WAITS_FOR_GO = """
rule all:
    input: "after.txt"
rule waits:
    output: "waited.txt"
    shell: "echo once >> starts; echo begun | tee {output} >&2; echo $$ > pid; until [ -e go ]; do sleep 0.1; done; echo ended >&2"
rule after:
    input: "waited.txt"
    output: "after.txt"
    shell: "cp {input} {output}"
"""


def start(machine, *flags):
    with open(machine.root / "printed", "w") as printed:
        return machine.start(*HIGHWATER, *flags, stdout=printed, stderr=subprocess.STDOUT)


def printed(machine):
    return (machine.root / "printed").read_text()


def test_many_features_give_the_same_files_on_a_cluster(machine, cluster, monkeypatch):
    compare_everything(machine, monkeypatch, *cluster_flags(cluster))
    assert highwater.Client(cluster.target).status("last").succeeded


def test_services_benchmarks_wrappers_modules_and_another_workdir_give_the_same_files(machine, monkeypatch):
    monkeypatch.setenv("BASH_FUNC_module%%", '() { export LOADED="$*"; }')
    machine.write(
        "wrappers/shout/wrapper.py", 'from snakemake.shell import shell\nshell("echo HI > {snakemake.output}")'
    )
    machine.write("wrappers/shout/environment.yaml", "dependencies: []")
    machine.write("results/of_module.txt", "stale\n")
    machine.write(
        "workflow/Snakefile",
        f"""
workdir: "results"
shell.executable("/bin/bash")
rule all:
    input: "client.txt", "measured.txt", "wrapped.txt", "of_module.txt", "full.txt", "link.txt"
rule server:
    output: service("server.ready")
    shell: "touch {{output}}; exec sleep 600"
rule client:
    input: "server.ready"
    output: "client.txt"
    shell: "echo served > {{output}}"
rule measured:
    output: "measured.txt"
    benchmark: repeat("times.tsv", 2)
    shell: "echo {{bench_iteration}} >> {{output}}"
rule wrapped:
    output: "wrapped.txt"
    wrapper: "file://{machine.work}/wrappers/shout"
rule of_module:
    output: "of_module.txt"
    envmodules: "tool/1.0"
    shell: "echo $LOADED {{config[word]}} >> {{output}}"
rule full_shadow:
    input: "wrapped.txt"
    output: "full.txt"
    log: "full.log"
    shadow: "shallow"
    shell: "cat {{input}} | tee {{log}} litter > {{output}}"
rule link:
    input: "wrapped.txt"
    output: "link.txt"
    shell: "ln -s {{input}} {{output}}"
""",
    )
    flags = ["-j", "3", "--forceall", "--sdm", "env-modules", "--config", "word=hello"]
    compare(machine, *flags, ignore=["results/times.tsv"])
    assert len(machine.read("results/times.tsv").splitlines()) == 3
    assert machine.read("results/of_module.txt") == "load tool/1.0 hello\n"
    assert list(machine.work.glob("results/.snakemake/shadow/*")) == []


FAILURES = """
rule all:
    input: "exits.txt", "strict.txt", "raises.txt", "missing.txt", "kept.txt", "fine.txt", "killed.txt"
rule exits:
    output: "exits.txt"
    log: "exits.log"
    shell: "echo partial > {output}; echo try >> tries; echo why it failed >&2; exit 3"
rule strict:
    output: "strict.txt"
    shell: "false | cat > {output}"
rule raises:
    output: "raises.txt"
    run: raise ValueError("why it raised")
rule missing:
    output: "missing.txt"
    shell: "true"
rule kept:
    output: update("kept.txt")
    shell: "echo spoiled > {output}; false"
rule killed:
    output: "killed.txt"
    shell: "kill -SEGV $$"
rule fine:
    output: "fine.txt"
    shell: "sleep 2; touch {output}"
"""


@pytest.mark.parametrize("flags", [["--retries", "1"], ["--keep-incomplete"]], ids=lambda flags: flags[0])
def test_failures_leave_the_same_files_and_say_why(machine, flags):
    machine.write("Snakefile", FAILURES)
    machine.write("kept.txt", "earlier\n")
    done = compare(machine, "-c", "4", "--forceall", "--keep-going", "--latency-wait", "0", *flags, succeeds=False)
    for words in ["\nwhy it failed\n", "non-zero exit status 3", "ValueError", "MissingOutputException", "SIGSEGV"]:
        assert words in done.stderr
    assert highwater.Client().status("last").state == "failed"
    assert ("exits#2" in last_jobs()) == ("--retries" in flags)


def test_a_failure_lets_running_jobs_finish_and_withdraws_waiting_ones(machine):
    for number in range(6):
        machine.write(f"{number}.txt", "earlier\n")
    machine.write(
        "Snakefile",
        """
rule all:
    input: expand("{number}.txt", number=range(6))
rule first_one_fails:
    output: "{number}.txt"
    shell: "if mkdir first; then until [ -e second ]; do sleep 0.1; done; exit 1; fi; touch second; sleep 5; echo new > {output}"
""",
    )
    done = machine.run(*HIGHWATER, "-c", "2", "--forceall", check=False)
    assert done.returncode == 1 and done.stderr.count("CalledProcessError") == 1
    contents = [path.read_text() for path in machine.work.glob("*.txt")]
    # The job that took the failed one's place may have started, and is then ended.
    assert contents.count("new\n") == 1 and contents.count("earlier\n") in (3, 4)
    assert "first_one_fails" in machine.run(*HIGHWATER, "--dry-run").stdout


def test_a_failed_run_block_keeps_the_output_that_it_was_updating(machine):
    machine.write("kept.txt", "earlier\n")
    machine.write("Snakefile", 'rule a:\n output: update("kept.txt")\n run: shell("echo spoiled > {output}; false")')
    assert machine.run(*HIGHWATER, "--forceall", check=False).returncode == 1
    assert machine.read("kept.txt") == "earlier\n"


def test_priorities_and_counted_resources_hold(machine):
    rules = "".join(
        f'rule r{n}:\n output: touch("{n}.done")\n priority: {n}\n resources: db=1\n'
        f' shell: "mkdir held; echo {n} >> order; sleep 0.2; rmdir held"\n'
        for n in [2, 4, 1, 3]
    )
    machine.write("Snakefile", 'rule all:\n input: expand("{n}.done", n=[1, 2, 3, 4])\n' + rules)
    compare(machine, "-c", "1")
    compare(machine, "-c", "4", "--resources", "db=1", "--forceall")
    assert machine.read("order").split() == ["4", "3", "2", "1"] * 2


def test_too_little_memory_and_more_than_the_machine_has_both_succeed(machine):
    machine.write(
        "Snakefile",
        """
rule all:
    input: expand("little{n}.txt", n=range(4)), "much.txt"
rule little:
    output: "little{n}.txt"
    resources: mem_mb=10
    shell: "python -c 'import time; held = b\\"x\\" * 400_000_000; time.sleep(0.5); print(len(held))' >> {output}"
rule much:
    output: "much.txt"
    resources: mem_mb=500_000
    shell: "echo {resources.mem_mb} > {output}"
""",
    )
    machine.run(*HIGHWATER)
    assert [machine.read(f"little{n}.txt") for n in range(4)] == ["400000000\n"] * 4
    assert machine.read("much.txt") == "500000\n"


def test_a_job_that_cannot_fit_says_what_bounds_it(machine):
    machine.write(
        "Snakefile", """rule a:\n output: "a"\n shell: "python -c 'b\\"x\\" * 600_000_000; input()' < /dev/zero" """
    )
    done = machine.run(*HIGHWATER, "--resources", "mem_mb=200", check=False)
    assert done.returncode == 1
    assert "memory" in done.stderr and "200 MB, by --resources mem_mb" in done.stderr


@pytest.mark.parametrize("mem_mb", [48, 800])
def test_a_jvm_that_is_told_its_memory_succeeds_on_every_run(machine, mem_mb):
    machine.write(
        "Hold.java",
        """public class Hold { public static void main(String[] arguments) {
            byte[][] held = new byte[1200][];
            for (int round = 0; round < 6000; round++) held[round % 1200] = new byte[100_000];
            System.out.println(held.length);
        } }""",
    )
    machine.run("javac", "Hold.java")
    machine.write(
        "Snakefile",
        f"""
rule all:
    input: expand("{{n}}.txt", n=range(3))
rule java:
    output: "{{n}}.txt"
    resources: mem_mb={mem_mb}
    shell: "java -Xmx{{resources.mem_mb}}m Hold > {{output}}"
""",
    )
    for _ in range(3):
        machine.run(*HIGHWATER, "--forceall")
        assert [machine.read(f"{n}.txt") for n in range(3)] == ["1200\n"] * 3


def test_a_restarted_pipe_and_shadow_start_afresh(machine):
    machine.write(
        "Snakefile",
        f"""
FAIL_ONCE = '''; if [ $HIGHWATER_TASK_ATTEMPT = 1 ]; then {OUT_OF_MEMORY}; fi'''
rule all:
    input: "piped.txt", "shadow.txt"
rule producer:
    output: pipe("pipe")
    shell: "echo once > {{output}}"
rule consumer:
    input: "pipe"
    output: "piped.txt"
    shell: "cat {{input}} >> {{output}}" + FAIL_ONCE
rule shadowed:
    output: "shadow.txt"
    shadow: "minimal"
    shell: "echo once >> {{output}}" + FAIL_ONCE
""",
    )
    machine.run(*HIGHWATER)
    assert machine.read("piped.txt") == machine.read("shadow.txt") == "once\n"
    assert [job.attempts for job in last_jobs().values()] == [2, 2]


def test_a_run_block_that_is_killed_for_memory_is_not_stopped_by_its_incomplete_marker(machine):
    machine.write("kept.txt", "earlier\n")
    machine.write(
        "Snakefile",
        """
rule a:
    output: "new.txt", update("kept.txt")
    run:
        shell("echo once | tee -a {output}")
        if os.environ["HIGHWATER_TASK_ATTEMPT"] == "1":
            print("FATAL ERROR: JavaScript heap out of memory", file=sys.stderr, flush=True)
            os._exit(134)
""",
    )
    machine.run(*HIGHWATER)
    assert (machine.read("new.txt"), machine.read("kept.txt")) == ("once\n", "earlier\nonce\n")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_jobs_end_with_snakemake(machine, ending):
    machine.write("Snakefile", WAITS_FOR_GO)
    snakemake = start(machine)
    pid = machine.await_pid("pid")
    os.killpg(snakemake.pid, ending)
    assert snakemake.wait(60) != 0
    machine.eventually(lambda: not machine.is_alive(pid))
    assert highwater.Client().wait("last").state == "cancelled"
    if ending == signal.SIGINT:
        assert not (machine.work / "waited.txt").exists()
        machine.write("go", "")
        machine.run(*HIGHWATER)


def test_snakemake_stops_when_its_run_is_cancelled(machine):
    machine.write("Snakefile", WAITS_FOR_GO)
    snakemake = start(machine, "--keep-going", "--retries", "3")
    machine.await_pid("pid")
    highwater.Client().cancel("last")
    assert snakemake.wait(60) == 1
    assert "cancelled" in printed(machine)
    assert machine.read("starts") == "once\n"


@pytest.mark.parametrize("where", ["local", "cluster"])
def test_jobs_go_on_when_the_coordinator_restarts(machine, where, request):
    cluster = request.getfixturevalue("cluster") if where == "cluster" else None
    machine.write("Snakefile", WAITS_FOR_GO)
    snakemake = start(machine, *(cluster_flags(cluster) if cluster else []))
    machine.await_pid("pid")
    machine.eventually(lambda: "\nbegun\n" in printed(machine), "the output of the running job is shown")
    if cluster:
        cluster.restart_coordinator()
    else:
        os.kill(machine.server(), signal.SIGKILL)
    machine.write("go", "")
    assert snakemake.wait(120) == 0, printed(machine)
    assert (machine.read("starts"), machine.read("after.txt")) == ("once\n", "begun\n")
    assert [line for line in printed(machine).splitlines() if line in ("begun", "ended")] == ["begun", "ended"]


def test_on_a_cluster_local_rules_stay_here_and_threads_fit_the_largest_node(machine, cluster):
    machine.write(
        "Snakefile",
        """
rule here:
    input: "there.txt"
    output: "here.txt"
    localrule: True
    shell: "echo ${{HIGHWATER_TASK_NODE-none}} > {output}"
rule there:
    output: "there.txt"
    threads: 100
    resources: mem_mb=30, gpu=1
    shell: "echo $HIGHWATER_TASK_NODE {threads} > {output}"
""",
    )
    for flags in [[], ["--jobs", "2"], ["--cores", "50"]]:
        machine.run(*HIGHWATER, *cluster_flags(cluster), "--forceall", *flags)
        assert (machine.read("here.txt"), machine.read("there.txt")) == ("none\n", "n1 8\n")
    assert last_jobs(cluster.target)["there"].request_bytes == 30 * MB


def test_commands_that_run_no_job_open_no_run(machine):
    machine.write("Snakefile", 'rule a:\n output: "a"\n shell: "touch {output}"')
    machine.run(*HIGHWATER, "--dry-run")
    assert not machine.state.exists() and files_in(machine.work).keys() == {"Snakefile"}
    machine.write("a", "")
    assert "Nothing to be done" in machine.run(*HIGHWATER).stderr
    assert highwater.Client().runs() == []


def test_a_refused_token_is_reported_before_any_file_is_touched(machine, cluster):
    machine.write("Snakefile", 'rule a:\n output: "a"\n shell: "touch {output}"')
    machine.write("a", "earlier")
    machine.write("token", "wrong")
    flags = ["--highwater-coordinator", cluster.url, "--highwater-token-file", "token", "--forceall"]
    done = machine.run(*HIGHWATER, *flags, check=False)
    assert done.returncode == 1 and "Highwater cannot open a run" in done.stderr and "token" in done.stderr
    assert machine.read("a") == "earlier"


def test_cached_results_are_fetched_over_earlier_ones(machine, monkeypatch):
    monkeypatch.setenv("SNAKEMAKE_OUTPUT_CACHE", str(machine.root / "results"))
    (machine.root / "results").mkdir()
    machine.write("Snakefile", 'rule a:\n output: "a.txt"\n cache: True\n shell: "echo once | tee -a runs > {output}"')
    for _ in range(2):
        machine.run(*HIGHWATER, "--forceall", "--cache")
        assert machine.read("runs") == machine.read("a.txt") == "once\n"


def test_a_job_with_thousands_of_old_outputs_starts_without_them(machine):
    names = [f"out/{'long' * 20}{number}" for number in range(2000)]
    for name in names:
        machine.write(name, "stale")
    machine.write("Snakefile", f'rule a:\n output: {names}\n shell: "for f in {{output}}; do echo new >> $f; done"')
    machine.run(*HIGHWATER, "--forceall", "--quiet")
    assert {machine.read(name) for name in names} == {"new\n"}


def test_a_conda_environment_gives_the_same_files(machine):
    environment = machine.root / "environment"
    machine.run("conda", "create", "--offline", "--yes", "--override-channels", "-c", machine.root, "-p", environment)
    Path(environment, "bin").mkdir(exist_ok=True)
    Path(environment, "bin", "only-here").symlink_to(sys.executable)
    machine.write(
        "Snakefile",
        f"""
rule a:
    output: "a.txt"
    conda: "{environment}"
    shell: "echo $(command -v only-here) $CONDA_PREFIX ${{{{PYTHONPATH-blocked}}}} > {{output}}"
""",
    )
    compare(machine, "-c", "1", "--sdm", "conda")
    assert machine.read("a.txt") == f"{environment}/bin/only-here {environment} blocked\n"


def test_the_executor_works_through_snakemakes_api(machine):
    machine.write("Snakefile", 'rule a:\n output: "a"\n shell: "echo $HIGHWATER_TASK_NAME > {output}"')
    script = """
from snakemake.api import SnakemakeApi
from snakemake.settings.types import ResourceSettings
with SnakemakeApi() as api:
    api.workflow(resource_settings=ResourceSettings(cores=2)).dag().execute_workflow(executor="highwater")
"""
    machine.run("python", "-c", script)
    assert machine.read("a") == "a\n"


def test_an_incomplete_output_stays_marked_if_its_job_is_withdrawn(machine):
    machine.write(
        "Snakefile",
        """
rule all:
    input: "a.txt", "b.txt"
rule slow:
    output: "{name}.txt"
    shell: "echo partial > {output}; echo $$ > {wildcards.name}.pid; echo $$ > pid; exec sleep 600"
""",
    )
    snakemake = start(machine, "--nolock")
    pids = [machine.await_pid(f"{name}.pid") for name in "ab"]
    snakemake.kill()
    machine.eventually(lambda: not any(map(machine.is_alive, pids)))
    (machine.work / "pid").unlink()

    snakemake = start(machine, "--rerun-incomplete", "--cores", "1")
    machine.await_pid("pid")
    snakemake.terminate()
    snakemake.wait(60)

    assert [path.read_text() for path in machine.work.glob("*.txt")] == ["partial\n"]
    assert "IncompleteFilesException" in machine.run(*HIGHWATER, check=False).stderr
