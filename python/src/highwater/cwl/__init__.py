"""`highwater-cwl`: a runner of CWL, which is cwltool with its tools' commands run as jobs of one open run."""

import sys
from importlib.util import find_spec


def main() -> int:
    if find_spec("cwltool") is None:
        print(f"highwater-cwl needs cwltool. Install it: {sys.executable} -m pip install cwltool", file=sys.stderr)
        return 1
    from highwater.cwl.command import run

    return run(sys.argv[1:])
