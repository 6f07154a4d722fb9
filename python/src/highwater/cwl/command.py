"""Reads cwltool's arguments and Highwater's own, and runs cwltool."""

import argparse
import os
import signal
import sys
from pathlib import PurePosixPath
from urllib.parse import unquote

import cwltool.job
import cwltool.main
from cwltool.argparser import arg_parser

from highwater.cwl.executor import HighwaterExecutor, Options

_DEFAULT_DOCUMENT = "CWLFile"


def run(arguments: list[str]) -> int:
    words = os.environ.get("CWLTOOL_OPTIONS", "").split() + arguments
    parser = _parser(words)
    args = parser.parse_args(words)
    if not (args.workflow or args.version or args.print_supported_versions or os.path.isfile(_DEFAULT_DOCUMENT)):
        print("ERROR CWL document required, no input file was provided", file=sys.stderr)
        parser.print_help(sys.stderr)
        return 1
    if not cwltool.job.__file__.endswith(".py"):
        print(
            "This cwltool is compiled, so its jobs cannot be handed to Highwater. Install it as Python source: "
            f"{sys.executable} -m pip install --force-reinstall --no-deps --no-binary cwltool cwltool",
            file=sys.stderr,
        )
        return 1
    if args.record_container_id and not args.cidfile_dir:
        args.cidfile_dir = os.getcwd()
    options = Options(
        pipeline=args.highwater_name or pipeline_name(args.workflow or _DEFAULT_DOCUMENT),
        memory=args.highwater_memory,
        cpus=args.highwater_cpus,
        # Not every version of cwltool has this option.
        most_jobs=getattr(args, "parallel_max", 0),
        quiet=args.quiet,
    )
    executor = HighwaterExecutor(options)
    verdict = None
    try:
        status = cwltool.main.run(argsl=arguments, args=args, executor=executor)
        verdict = status == 0
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        executor.finish(verdict)


def pipeline_name(document: str) -> str:
    """Returns `align` for `flows/align.cwl`, and `packed.main` for `packed.cwl#main`."""
    path, _, fragment = document.partition("#")
    stem = PurePosixPath(unquote(path)).stem
    return f"{stem}.{fragment}" if fragment else stem


def _parser(words: list[str]) -> argparse.ArgumentParser:
    parser = arg_parser()
    parser.description = "Runs a CWL document as cwltool does, with each tool's command as a job of Highwater."
    # argparse would take a document's input named `high` for an ambiguous short form of the options below.
    if words and not any(word.startswith("--highwater-") or word in ("-h", "--help") for word in words):
        parser.set_defaults(highwater_memory=None, highwater_cpus=None, highwater_name=None)
        return parser
    group = parser.add_argument_group(
        "Highwater", "The coordinator is the one that the `highwater` command would use, or else the local server."
    )
    group.add_argument("--highwater-memory", metavar="SIZE", help="The most memory that the jobs may have together.")
    group.add_argument(
        "--highwater-cpus", metavar="N", type=float, help="The most cpus that the jobs may have together."
    )
    group.add_argument(
        "--highwater-name",
        metavar="NAME",
        help="The name of the run, under which its steps are learned. The default is the document's name.",
    )
    return parser
