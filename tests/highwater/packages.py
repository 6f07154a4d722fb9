"""Writes a package for the tests of environments. It has a program `greet`, which prints the package's version.

Usage: packages.py conda|wheel FOLDER VERSION
"""

import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path

# The conda package runs the file that this variable names while it is installed.
POST_LINK = 'if [ -n "${ON_INSTALL:-}" ]; then . "$ON_INSTALL"; fi\n'
ACTIVATE = 'export GREETING="hello from $CONDA_PREFIX"\n'


def write_conda_package(channel: Path, version: str) -> None:
    index = {"name": "greet", "version": version, "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    index["noarch"] = "generic"
    files = {
        "bin/greet": f"#!/bin/sh\necho {version}\n",
        "bin/.greet-post-link.sh": POST_LINK,
        "etc/conda/activate.d/greet.sh": ACTIVATE,
    }
    files |= {"info/files": "\n".join(files), "info/index.json": json.dumps(index)}
    package = channel / "noarch" / f"greet-{version}-0.tar.bz2"
    package.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(package, "w:bz2") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    content = package.read_bytes()
    listing = channel / "noarch" / "repodata.json"
    packages = json.loads(listing.read_text())["packages"] if listing.exists() else {}
    packages[package.name] = index | {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    listing.write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": packages}))


def write_wheel(folder: Path, version: str) -> None:
    info = f"greet-{version}.dist-info"
    files = {
        "greet.py": f"def main():\n    print('{version}')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: greet\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"greet-{version}-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


if __name__ == "__main__":
    kind, folder, version = sys.argv[1:]
    (write_conda_package if kind == "conda" else write_wheel)(Path(folder), version)
