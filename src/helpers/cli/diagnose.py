"""`autograd-clinic diagnose`: run a program and report on it."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path

from ..trace import Trace
from ..views.report import Report
from ..views.report.as_json import report_as_json
from .program import CannotRun, Program, run_recorded

_GRAPH_SUFFIXES = (".svg", ".png", ".dot")
_SOURCE_SUFFIXES = (".py", ".ipynb")
_OPTIONS = "[-h] [--deep] [--json FILE] [--graph FILE] [--html FILE]"


class Status(IntEnum):
    CLEAN = 0
    FINDINGS = 1
    WRONG_CALL = 2
    PROGRAM_FAILED = 3


def register(subcommands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subcommands.add_parser(
        "diagnose",
        usage=f"%(prog)s {_OPTIONS} (SCRIPT | -m MODULE) [ARGS...]",
        help="run a program and name the line that overwrote a saved tensor",
        description="Run a program as python would, and name the line that overwrote a tensor "
        "which backward needed. Options go before SCRIPT; all that follows it is the script's.",
        epilog="Exit status: 0 clean, 1 findings, 2 wrong call, 3 the program failed for "
        "another reason.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--deep", action="store_true", help="compare contents too, for writes outside PyTorch")
    add("--json", metavar="FILE", type=_output_path, help="write the report as JSON")
    add("--graph", metavar="FILE", type=_graph_path, help="draw the graph as .svg, .png or .dot")
    add("--html", metavar="FILE", type=_output_path, help="write the report and explorer as a page")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the program and its arguments")
    parser.set_defaults(run=run, parser=parser)


def _output_path(text: str) -> Path:
    """Check now, rather than after an hour's training. The script may change folder meanwhile."""
    path = Path(text).absolute()
    if path.suffix.lower() in _SOURCE_SUFFIXES:
        raise argparse.ArgumentTypeError(f"will not write over source code: {text}")
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a folder; give a file name")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"no permission to write {text}")
    return path


def _graph_path(text: str) -> Path:
    if Path(text).suffix.lower() not in _GRAPH_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text} must end in {', '.join(_GRAPH_SUFFIXES)}")
    return _output_path(text)


def _program(options: argparse.Namespace) -> Program:
    is_module = options.module is not None
    words = [*(options.module or ()), *options.script]
    if words[:1] == ["--"]:
        del words[0]
    if not words:
        raise CannotRun("give a SCRIPT to run, or -m MODULE")
    name, outputs = words[0], [p for p in (options.json, options.graph, options.html) if p]
    if len(set(outputs)) < len(outputs):
        raise CannotRun("--json, --graph and --html each need a file of their own")
    if not is_module:
        if name.endswith(".ipynb"):
            raise CannotRun("in a notebook, use `%load_ext autograd_clinic` and `%%diagnose`")
        if not os.access(name, os.R_OK):
            problem = "no permission to read it" if os.path.exists(name) else "no such file"
            raise CannotRun(f"cannot open {name}: {problem}")
        if any(path.exists() and path.samefile(name) for path in outputs):
            raise CannotRun(f"will not write over the script {name}")
    return Program(name, is_module, words[1:])


def run(options: argparse.Namespace) -> int:
    process, own_path = os.getpid(), sys.path[:]
    try:
        history = bool(options.graph or options.html)
        trace, error = run_recorded(_program(options), options.deep, history)
    except CannotRun as problem:
        options.parser.error(str(problem))
    if os.getpid() != process:  # a forked child of the program ends as it would have
        raise error or SystemExit()
    _show_failure(error)
    _say("\n" * (error is not None) + Report(trace).text(colour=_wants_colour()))
    programs_path, sys.path[:] = sys.path[:], own_path
    try:
        _write_files(options, trace)
    except OSError as problem:
        _say(f"autograd-clinic: could not write the report: {problem}")
        return Status.WRONG_CALL
    finally:
        sys.path[:] = programs_path
    if isinstance(error, KeyboardInterrupt):
        sys.excepthook = lambda *_: None  # already shown; Python now ends by the signal, as usual
        raise KeyboardInterrupt
    return _status(trace, error)


def _show_failure(error: BaseException | None) -> None:
    for stream in (sys.stdout, sys.__stdout__):
        try:
            stream.flush()  # type: ignore[union-attr]
        except (OSError, ValueError, AttributeError):  # the program closed or replaced it
            continue
    if isinstance(error, SystemExit):
        if error.code is not None and not isinstance(error.code, int):
            _say(str(error.code))
    elif error is not None:
        sys.excepthook(type(error), error, error.__traceback__)


def _say(text: str) -> None:
    if sys.__stderr__ is not None and not sys.__stderr__.closed:
        print(text, file=sys.__stderr__, flush=True)


def _wants_colour() -> bool:
    stream = sys.__stderr__
    is_terminal = stream is not None and not stream.closed and stream.isatty()
    return is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _write_files(options: argparse.Namespace, trace: Trace) -> None:
    if options.json:
        options.json.write_text(json.dumps(report_as_json(trace), indent=2) + "\n", "utf-8")
    if options.graph:
        from ..views.stills.graph import draw_graph

        draw_graph(trace).save(options.graph)
    if options.html:
        from ..views.explorer.page import explorer_page

        options.html.write_text(explorer_page(trace), "utf-8", errors="replace")


def _status(trace: Trace, error: BaseException | None) -> Status:
    reported = [incident.error for incident in trace.incidents if incident.error]
    if isinstance(error, SystemExit):
        failed_otherwise = error.code not in (None, 0) and not reported
    else:
        messages = list(_messages(error))
        failed_otherwise = bool(messages) and not any(r in m for r in reported for m in messages)
    if failed_otherwise:
        return Status.PROGRAM_FAILED
    return Status.FINDINGS if trace.incidents else Status.CLEAN


def _messages(error: BaseException | None) -> Iterator[str]:
    """Follow the chain, as a framework may wrap PyTorch's error in its own."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield str(error) if isinstance(error, RuntimeError) else type(error).__name__
        error = error.__cause__ or error.__context__
