"""CWL and WDL with the real Apptainer, in an image that is made of this machine's own programs."""

import json
import shutil
from pathlib import Path

import pytest

BUILD = """set -e
mkdir -p root/usr/bin root/etc root/var/tmp && ln -s usr/bin root/bin && echo inside >root/etc/marker
for program in bash sh cat ls; do
    cp "$(type -P $program)" root/usr/bin/
    ldd root/usr/bin/$program | grep -o '/[^ ]*' | xargs cp --parents -t root
done
mkdir root/.singularity.d && printf '#!/bin/sh\\nexec "$@"\\n' | install /dev/stdin root/.singularity.d/runscript
mkdir images && apptainer --silent build images/docker___tools.sif root
"""
# The first attempt leaves files behind, and the mark that a JVM makes when its heap has run out.
SCRIPT = """cat /etc/marker "$input"; ls left /tmp/left 2>/dev/null; : >left; : >/tmp/left
case $JAVA_TOOL_OPTIONS in *MaxHeapSize=*'${IFS}'*) echo sized;; esac
[ -e /shared/second ] || { : >/shared/second; : >"$HIGHWATER_TASK_HEAP_MARK"; exit 1; }
"""


@pytest.fixture
def image(machine, monkeypatch):
    assert shutil.which("apptainer"), "this test needs Apptainer"
    for name in ("APPTAINER_CONFIGDIR", "APPTAINER_CACHEDIR"):
        monkeypatch.setenv(name, str(machine.root / name))
    machine.run("bash", "-c", BUILD)
    machine.write("input", "given\n")
    monkeypatch.setenv("APPTAINER_BIND", f"{machine.work}:/shared")
    return machine.work / "images/docker___tools.sif"


def test_a_cwl_tool_has_its_heap_sized_and_starts_afresh_in_its_container(machine, image):
    machine.write("script", SCRIPT)
    document = {
        "cwlVersion": "v1.2",
        "class": "CommandLineTool",
        "requirements": {
            "DockerRequirement": {"dockerImageId": str(image)},
            "EnvVarRequirement": {"envDef": {"input": "$(inputs.file.path)"}},
            "ResourceRequirement": {"ramMin": 64},
        },
        "baseCommand": ["bash", "/shared/script"],
        "inputs": {"file": "File"},
        "outputs": {"out": "stdout"},
        "stdout": "out",
    }
    machine.write("tool.cwl", json.dumps(document))
    machine.run("highwater-cwl", "--singularity", f"--tmpdir-prefix={machine.root}/tmp/", "tool.cwl", "--file=input")
    assert machine.read("out") == "inside\ngiven\nsized\n"


def test_a_wdl_task_has_its_heap_sized_and_starts_afresh_in_its_container(machine, image, monkeypatch):
    monkeypatch.setenv("MINIWDL__SCHEDULER__CONTAINER_BACKEND", "highwater")
    monkeypatch.setenv("MINIWDL__SINGULARITY__IMAGE_CACHE", str(image.parent))
    # miniwdl's default, --fakeroot, needs an entry in /etc/subuid.
    monkeypatch.setenv("MINIWDL__SINGULARITY__RUN_OPTIONS", '["--containall", "--no-mount", "hostfs", "--userns"]')
    machine.write(
        "task.wdl",
        f"""version 1.1
        task one {{
          input {{ File file }}
          command <<< input=~{{file}}; {SCRIPT} >>>
          runtime {{ container: "tools"  memory: "64 MiB" }}
          output {{ File out = stdout() }}
        }}""",
    )
    done = machine.run("miniwdl", "run", "task.wdl", "file=input")
    assert Path(json.loads(done.stdout)["outputs"]["one.out"]).read_text() == "inside\ngiven\nsized\n"
