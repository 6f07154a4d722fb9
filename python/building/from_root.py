"""The build backend of python/pyproject.toml: Hatchling, run in the repository's root."""

import os
from pathlib import Path

from hatchling.build import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

ROOT = Path(__file__).resolve().parents[2]

if not (ROOT / "Cargo.toml").is_file():
    raise SystemExit(f"{ROOT} has no Cargo.toml. The folder python/ is built inside a whole checkout of Highwater.")

# Hatchling builds the project in the current directory. Installers call a backend in a process of its own.
os.chdir(ROOT)
