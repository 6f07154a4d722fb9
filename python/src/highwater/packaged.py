"""Finds the `highwater` program."""

import os
import shutil
from importlib import metadata
from pathlib import Path

from highwater.errors import HighwaterError


def binary() -> Path:
    """Returns `$HIGHWATER_BINARY`, or else the program that came with this package, or else the one on the PATH."""
    if named := os.environ.get("HIGHWATER_BINARY"):
        found = shutil.which(named)
        if found is None:
            raise HighwaterError(f"HIGHWATER_BINARY is {named}, which is not a program. Correct it or unset it")
    else:
        found = _packaged() or shutil.which("highwater")
        if found is None:
            raise HighwaterError(
                "the highwater program is neither in this package nor on the PATH. "
                "Install the package with pip, or set HIGHWATER_BINARY"
            )
    return Path(found).absolute()


def _packaged() -> str | None:
    # The folder of a virtual environment's programs is not on the PATH unless the environment is activated.
    try:
        files = metadata.files("highwater") or []
    except metadata.PackageNotFoundError:
        return None
    paths = (os.path.realpath(file.locate()) for file in files if file.name == "highwater")
    return next((path for path in paths if shutil.which(path)), None)
