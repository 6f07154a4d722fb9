"""What the tests of the Snakemake executor share."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

import highwater

MB = 1_000_000
SNAKEFILES = Path(__file__).with_name("snakefiles")
HIGHWATER = ("snakemake", "--executor", "highwater")
# Highwater takes Node's message for running out of memory, so a job can do that at will.
OUT_OF_MEMORY = "echo 'FATAL ERROR: JavaScript heap out of memory' >&2; exit 134"


def files_in(folder):
    """Returns the mode and content of everything that a workflow has left, by its path."""
    found = {}
    for path in folder.rglob("*"):
        if ".snakemake" not in path.parts and "__pycache__" not in path.parts:
            content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            found[str(path.relative_to(folder))] = (stat.filemode(path.lstat().st_mode), content)
    return found


def compare(machine, *flags, own_flags=(), succeeds=True, ignore=()):
    """Runs the project in the current folder under both executors, and asserts that they leave the same files.

    It returns the process that has used Highwater.
    """
    twin = machine.root / "twin"
    if not twin.exists():
        shutil.copytree(machine.work, twin, symlinks=True)
    local = machine.start("snakemake", *flags, cwd=twin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    done = machine.run(*HIGHWATER, *flags, *own_flags, check=False)
    local_stderr = local.communicate(timeout=180)[1]
    assert (local.returncode == 0) == succeeds, local_stderr
    assert done.returncode == local.returncode, done.stderr
    expected, found = files_in(twin), files_in(machine.work)
    assert found.keys() == expected.keys()
    for name in found.keys() - set(ignore):
        assert found[name] == expected[name], name
    return done


def compare_everything(machine, monkeypatch, *own_flags):
    """Compares the workflow that uses many features, in a folder with results of an earlier run."""
    shutil.copytree(SNAKEFILES / "everything", machine.work, dirs_exist_ok=True)
    for stale in ["odd name/it's $x*.txt", "folder/deep/inner.txt", "folder/stale", "logs/never_written.log"]:
        machine.write(stale, "stale\n")
    machine.write("updated.txt", "earlier\n")
    monkeypatch.setenv("GREETING", "a secret greeting")
    monkeypatch.setenv("REMOVED_BY_ONSTART", "present")
    return compare(machine, "--cores", "4", "--forceall", own_flags=own_flags)


def last_jobs(target=None):
    """Returns the jobs of the newest run, by name."""
    listed = highwater.Client(target).request("GET", ["runs", "last", "jobs"], {"all": "true"})["jobs"]
    return {job["name"]: highwater.JobStatus.from_json(job) for job in listed}


def cluster_flags(cluster):
    return "--highwater-coordinator", cluster.url, "--highwater-token-file", os.path.relpath(cluster.token_file)
