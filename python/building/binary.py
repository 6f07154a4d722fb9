"""Puts the `highwater` program into the wheel, and tags the wheel for the systems on which that program runs."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PREBUILT = "HIGHWATER_PREBUILT"

# The keys are an ELF header's machine, its word size, and whether it is little-endian.
ARCHITECTURES = {
    ("EM_X86_64", 64, True): "x86_64",
    ("EM_AARCH64", 64, True): "aarch64",
    ("EM_PPC64", 64, True): "ppc64le",
    ("EM_RISCV", 64, True): "riscv64",
    ("EM_S390", 64, False): "s390x",
}

# A manylinux wheel may count on these libraries being there.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|util|pthread|gcc_s)\.so\.\d|ld(-linux.*|64)\.so\.\d")
# No installer knows a tag for a glibc 2.N older than this on every architecture.
OLDEST_GLIBC = 17
# A program with packed relocations names this version, which came with glibc 2.36.
PACKED_RELOCATIONS = "GLIBC_ABI_DT_RELR"


@dataclass(frozen=True)
class Needs:
    """What a program needs of the system that runs it."""

    architecture: str
    libraries: frozenset[str]
    symbol_versions: frozenset[str]


def platform_tag(needs: Needs) -> str:
    """Returns the widest tag that is true of a program."""
    if not needs.libraries:
        return f"manylinux_2_{OLDEST_GLIBC}_{needs.architecture}.musllinux_1_1_{needs.architecture}"
    glibc = [int(found[1]) for name in needs.symbol_versions if (found := re.match(r"GLIBC_2\.(\d+)", name))]
    if PACKED_RELOCATIONS in needs.symbol_versions:
        glibc.append(36)
    if not glibc or not all(SYSTEM_LIBRARY.fullmatch(library) for library in needs.libraries):
        # This tag promises nothing beyond the machine that built the wheel.
        return f"linux_{needs.architecture}"
    return f"manylinux_2_{max(OLDEST_GLIBC, *glibc)}_{needs.architecture}"


def read_needs(program: Path) -> Needs:
    libraries: set[str] = set()
    versions: set[str] = set()
    try:
        with program.open("rb") as file:
            elf = ELFFile(file)
            machine = (elf["e_machine"], elf.elfclass, elf.little_endian)
            for section in elf.iter_sections():
                if isinstance(section, DynamicSection):
                    libraries.update(vars(tag)["needed"] for tag in section.iter_tags("DT_NEEDED"))
                elif isinstance(section, GNUVerNeedSection):
                    versions.update(version.name for _, needed in section.iter_versions() for version in needed)
    except (OSError, ELFError) as error:
        sys.exit(f"{program} cannot be read as a Linux program: {error}")
    if machine not in ARCHITECTURES:
        sys.exit(f"{program} is for {machine[0]}. Wheels are built only for {', '.join(ARCHITECTURES.values())}.")
    return Needs(ARCHITECTURES[machine], frozenset(libraries), frozenset(versions))


def compile_program(root: Path) -> Path:
    """Makes a release build. Cargo says where the program is, so its own settings and variables all apply."""
    if sys.platform != "linux":
        sys.exit("Highwater runs only on Linux.")
    # rustup's folder is on the PATH only from the next login on.
    rustup_folder = Path(os.environ.get("CARGO_HOME", "~/.cargo")).expanduser() / "bin"
    cargo = shutil.which("cargo") or shutil.which("cargo", path=rustup_folder)
    if cargo is None:
        sys.exit(
            "Installing Highwater from source compiles it, but cargo is not on the PATH. "
            "Install Rust (https://rustup.rs) and a C compiler, or install a wheel of Highwater, which needs neither. "
            f"To package a `highwater` program that is already built, set {PREBUILT} to its path."
        )
    command = [cargo, "build", "--release", "--locked", "--bin=highwater", "--message-format=json-render-diagnostics"]
    build = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True, check=False)
    if build.returncode != 0:
        sys.exit("cargo could not build Highwater. Its messages are above.")
    messages = (json.loads(line) for line in build.stdout.splitlines() if line.startswith("{"))
    return Path(next(message["executable"] for message in messages if message.get("executable")))


def check_version(program: Path, version: str) -> None:
    try:
        said = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"{program} does not run: {error.strerror}")
    if said.stdout.split()[:2] != ["highwater", version]:
        answer = (said.stdout or said.stderr).strip()
        sys.exit(f"{program} is not highwater {version}. Its answer to --version is: {answer}")


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        prebuilt = os.environ.get(PREBUILT)
        # A relative path starts from the repository's root, since an installer does not pass its own directory on.
        program = root / prebuilt if prebuilt else compile_program(root)
        needs = read_needs(program)
        if needs.architecture == platform.machine():
            check_version(program, self.metadata.hatch.version.cached)
        # An installer copies a wheel's scripts into bin/ as they are, so no Python starts in front of the program.
        build_data["shared_scripts"] = {str(program): "highwater"}
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(needs)}"
