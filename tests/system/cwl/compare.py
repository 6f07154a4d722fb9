#!/usr/bin/env python3
"""Runs CWL's conformance tests under highwater-cwl, and those that do not pass there under plain cwltool.

It fails if a test passes only under cwltool. It needs highwater-cwl, cwltool and cwltest on the PATH, and Node.js.
The tests run without containers, on a local server of their own. Those that need Docker or a network are left out.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

INDEX = "conformance_tests.yaml"
LEFT_OUT = "--exclude-tags=docker,networkaccess"


def numbers_by_name(suite: Path) -> dict[str, str]:
    listing = subprocess.check_output(["cwltest", "--test", INDEX, LEFT_OUT, "-l"], cwd=suite, text=True)
    return {name: number for number, name in re.findall(r"^\[(\d+)\] (\S+):", listing, re.MULTILINE)}


def not_passed(runner: str, suite: Path, numbers: list[str], jobs: int, work: Path) -> set[str]:
    """Returns the names of the tests that fail, or that the runner does not support."""
    report = work / f"{runner}.xml"
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("HIGHWATER_", "CWLTOOL_"))}
    settings |= {name: os.environ[name] for name in ["HIGHWATER_BINARY"] if name in os.environ}
    settings |= {"HIGHWATER_STATE_DIR": str(work / "state"), "HIGHWATER_CONFIG": os.devnull, "TMPDIR": str(work)}
    options = [f"--tool={runner}", f"--junit-xml={report}", f"-j{jobs}", "-n", ",".join(numbers)]
    subprocess.run(
        ["cwltest", "--test", INDEX, LEFT_OUT, *options, "--", "--no-container"], cwd=suite, env=settings, check=False
    )
    cases = list(ElementTree.parse(report).iter("testcase"))
    if len(cases) != len(numbers):
        sys.exit(f"cwltest has reported {len(cases)} of {len(numbers)} tests under {runner}.")
    return {case.attrib["file"] for case in cases if any(each.tag in ("failure", "error", "skipped") for each in case)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help=f"a copy of the CWL standard's repository, which has {INDEX}")
    parser.add_argument("names", nargs="*", help="run only the tests with these ids")
    parser.add_argument("-j", type=int, default=1, help="how many tests to run at a time")
    args = parser.parse_args()
    if not (args.suite / INDEX).is_file():
        parser.error(f"{args.suite} has no {INDEX}")
    numbers = numbers_by_name(args.suite)
    if unknown := [name for name in args.names if name not in numbers]:
        parser.error(f"these tests do not exist, or are left out: {', '.join(unknown)}")
    chosen = [numbers[name] for name in args.names or numbers]

    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as work:
        ours = not_passed("highwater-cwl", args.suite, chosen, args.j, Path(work))
        again = [numbers[name] for name in sorted(ours)]
        both = not_passed("cwltool", args.suite, again, args.j, Path(work)) if again else set()

    print(f"\n{len(chosen) - len(ours)} of {len(chosen)} tests pass under highwater-cwl.")
    print(f"{len(both)} pass under neither runner: {' '.join(sorted(both))}")
    print(f"{len(ours - both)} pass only under cwltool: {' '.join(sorted(ours - both))}")
    return 1 if ours - both else 0


if __name__ == "__main__":
    sys.exit(main())
