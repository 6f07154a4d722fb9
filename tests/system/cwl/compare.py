#!/usr/bin/env python3
"""Runs CWL's conformance tests under highwater-cwl, and those that do not pass there under plain cwltool.

It fails if a test passes only under cwltool. It needs the package cwltest, both runners, and Node.js.
The tests run without containers, on a local server of their own. Those that need Docker or a network are left out.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cwltest.utils import CWLTestConfig, load_and_validate_tests, run_test_plain, shortname

INDEX = "conformance_tests.yaml"
LEFT_OUT = {"docker", "networkaccess"}
TIMEOUT_S = 600

Tests = dict[str, dict[str, Any]]


def not_passed(runner: str, tests: Tests, at_a_time: int) -> Tests:
    """Returns the tests that fail, or that the runner does not support."""
    config = CWLTestConfig(entry=INDEX, entry_line="0", tool=runner, args=["--no-container"], timeout=TIMEOUT_S)

    def passes(name: str) -> bool:
        result = run_test_plain(config, tests[name])
        verdict = "passes" if result.return_code == 0 else f"does not pass\n{result.error_output}"
        print(f"{runner}: {name} {verdict}", flush=True)
        return result.return_code == 0

    with ThreadPoolExecutor(at_a_time) as pool:
        return {name: tests[name] for name, passed in zip(tests, pool.map(passes, tests), strict=True) if not passed}


def use_own_server(folder: str) -> None:
    for name in list(os.environ):
        if name.startswith(("HIGHWATER_", "CWLTOOL_")) and name != "HIGHWATER_BINARY":
            del os.environ[name]
    os.environ.update(HIGHWATER_STATE_DIR=f"{folder}/state", HIGHWATER_CONFIG=os.devnull, TMPDIR=folder)
    tempfile.tempdir = folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help=f"a copy of the CWL standard's repository, which has {INDEX}")
    parser.add_argument("names", nargs="*", help="run only the tests with these ids")
    parser.add_argument("-j", type=int, default=1, help="how many tests to run at a time")
    args = parser.parse_args()
    if not (args.suite / INDEX).is_file():
        parser.error(f"{args.suite} has no {INDEX}")
    os.chdir(args.suite)
    listed = load_and_validate_tests(INDEX)[0]
    tests = {shortname(test["id"]): test for test in listed if LEFT_OUT.isdisjoint(test.get("tags", []))}
    if unknown := [name for name in args.names if name not in tests]:
        parser.error(f"these tests do not exist, or are left out: {', '.join(unknown)}")
    chosen = {name: tests[name] for name in args.names or tests}

    # /tmp may be a tmpfs, where a job's files would count as its memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as work:
        use_own_server(work)
        ours = not_passed("highwater-cwl", chosen, args.j)
        both = not_passed("cwltool", ours, args.j)

    only_ours = [name for name in ours if name not in both]
    print(f"\n{len(chosen) - len(ours)} of {len(chosen)} tests pass under highwater-cwl.")
    print(f"{len(both)} pass under neither runner: {' '.join(both)}")
    print(f"{len(only_ours)} pass only under cwltool: {' '.join(only_ours)}")
    return 1 if only_ours else 0


if __name__ == "__main__":
    sys.exit(main())
