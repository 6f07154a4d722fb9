"""The wheel that these tests are installed from, its build, and the Debian package."""

import os
import re
import runpy
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
import tomllib

PROJECT = Path(__file__).parents[2]
PROGRAM = Path(sysconfig.get_path("scripts"), "highwater")
VERSION = tomllib.loads((PROJECT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


def output(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_installed_command_is_the_program_itself_with_the_version_of_the_package():
    with PROGRAM.open("rb") as program:
        assert program.read(4) == b"\x7fELF"
    assert output(PROGRAM, "--version") == f"highwater {VERSION}\n"
    assert metadata.version("highwater") == VERSION


def test_the_client_finds_the_program_of_an_environment_that_is_not_activated():
    found = output(sys.executable, "-c", "import highwater; print(highwater.binary())", env={"PATH": "/nowhere"})
    assert Path(found.strip()).samefile(PROGRAM)


def test_the_wheel_is_tagged_with_the_newest_glibc_that_its_program_needs():
    newest = max(map(int, re.findall(r"GLIBC_2\.(\d+)", output("readelf", "--version-info", PROGRAM))))
    assert f"Tag: py3-none-manylinux_2_{newest}_{os.uname().machine}\n" in metadata.distribution("highwater").read_text(
        "WHEEL"
    )


@pytest.mark.parametrize(
    ("libraries", "versions", "tag"),
    [
        (
            ["libc.so.6", "libgcc_s.so.1"],
            ["GLIBC_2.9", "GLIBC_2.28", "GLIBC_2.3.4", "GCC_4.2.0"],
            "manylinux_2_28_x86_64",
        ),
        (["libc.so.6"], ["GLIBC_2.34", "GLIBC_ABI_DT_RELR"], "manylinux_2_36_x86_64"),
        (["libc.so.6", "libssl.so.3"], ["GLIBC_2.34"], "linux_x86_64"),
        (["libc.musl-x86_64.so.1"], [], "linux_x86_64"),
        ([], [], "manylinux_2_17_x86_64.musllinux_1_1_x86_64"),
    ],
)
def test_a_tag_promises_no_more_than_the_program_keeps(libraries, versions, tag):
    hook = runpy.run_path(str(PROJECT / "python/building/binary.py"))
    assert hook["platform_tag"](hook["Needs"]("x86_64", frozenset(libraries), frozenset(versions))) == tag


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "cargo is not on the PATH"), ({"HIGHWATER_PREBUILT": "/bin/true"}, f"is not highwater {VERSION}")],
)
def test_a_build_without_the_right_program_says_why(tmp_path, settings, message):
    build = subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}"],
        cwd=PROJECT,
        env={"PATH": "/nowhere", "CARGO_HOME": "/nowhere"} | settings,
        capture_output=True,
        text=True,
        check=False,
    )
    assert build.returncode != 0 and message in build.stderr
    assert not list(tmp_path.iterdir())


def test_both_places_that_pip_can_be_pointed_at_need_the_same_to_build():
    root, folder = (tomllib.loads((PROJECT / name).read_text()) for name in ("pyproject.toml", "python/pyproject.toml"))
    assert root["build-system"]["requires"] == folder["build-system"]["requires"]


def test_the_debian_package_enables_nothing_and_a_purge_keeps_the_store(tmp_path):
    package = output(PROJECT / "deb/build", tmp_path, env=os.environ | {"HIGHWATER_PREBUILT": str(PROGRAM)}).strip()
    assert output("dpkg-deb", "--field", package, "Version") == f"{VERSION}\n"
    assert "libc6 (>= 2." in output("dpkg-deb", "--field", package, "Depends")
    root = tmp_path / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    # The root has no shell for the package's scripts, and no C library for it to depend on.
    dpkg = ["dpkg", f"--root={root}", "--log=/dev/null", "--force-script-chrootless,not-root,depends,bad-path"]

    output(*dpkg, "--install", package)
    assert output(root / "usr/bin/highwater", "--version") == f"highwater {VERSION}\n"
    for daemon in ("agent", "coordinator"):
        unit = (root / f"usr/lib/systemd/system/highwater-{daemon}.service").read_text()
        assert f"ExecStart=/usr/bin/highwater {daemon}\n" in unit and "/usr/local" not in unit
    assert "complete " in (root / "usr/share/bash-completion/completions/highwater").read_text()
    assert not (root / "etc/systemd").exists()

    kept = [root / "var/lib/highwater-coordinator/store", root / "etc/highwater/agent.toml"]
    for file in kept:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    assert "/var/lib/highwater-coordinator is kept" in output(*dpkg, "--purge", "highwater")
    assert not (root / "usr/bin/highwater").exists()
    assert all(file.exists() for file in kept)
