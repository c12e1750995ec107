"""The command line: `python -m rbm demo` and `python -m rbm reproduce`."""

import argparse
import contextlib
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._demo import run_demo
from ._experiments.reproduce import NAMES, ON_TASKS, SEARCHABLE, reproduce
from ._experiments.runner.study import Options
from ._model.units import __version__

_INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m rbm", description="Sparse Boltzmann machines on cardinf."
    )
    parser.add_argument("--version", action="version", version=f"cardinf {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="train a CaRBM on handwritten digits")
    demo.add_argument(
        "--out",
        type=Path,
        default=Path("filters.png"),
        help="the picture of digits, codes and samples (default: %(default)s)",
    )
    rerun = commands.add_parser(
        "reproduce",
        help="rerun a table of the CaRBM poster or the MSR paper",
        description="Rerun an experiment. After a kill, the same command carries on.",
        epilog="names, and their time on one core; with --quick each takes seconds:\n"
        + "\n".join(
            f"  {name:21}{minutes:4} min  {what}" for name, (what, minutes) in NAMES.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    rerun.add_argument("name", choices=NAMES, metavar="NAME", help="one of the names below")
    rerun.add_argument("--quick", action="store_true", help="small models on 1,000 rows")
    rerun.add_argument(
        "--out",
        type=Path,
        default=Path("reproductions"),
        metavar="DIR",
        help="the folder for results and finished fits (default: %(default)s)",
    )
    rerun.add_argument(
        "--search",
        action="store_true",
        help="in the MSR paper's tables, choose the penalties from its grid, on validation rows",
    )
    rerun.add_argument(
        "--original",
        action="store_true",
        help="fetch the tasks of Larochelle et al., rather than generate look-alikes",
    )
    workers = rerun.add_mutually_exclusive_group()
    workers.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="fits to run at once (default: 1)"
    )
    workers.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="run the fits on this Dask scheduler's workers, which must all see DIR",
    )
    return parser


def _client(address: str | None) -> contextlib.AbstractContextManager[Any]:
    if address is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError:
        cure = 'in a clone of cardinf, run: pip install ".[dask]"'
        raise ImportError(f"--scheduler needs Dask; {cure}") from None
    client: contextlib.AbstractContextManager[Any] = Client(address, set_as_default=False)
    return client


def _reproduce(parser: argparse.ArgumentParser, given: argparse.Namespace) -> None:
    for option, names in ("search", SEARCHABLE), ("original", ON_TASKS):
        if getattr(given, option) and given.name not in names:
            parser.error(f"--{option} applies only to {', '.join(names)}")
    if given.jobs < 1:
        parser.error(f"--jobs must be at least 1, not {given.jobs}")
    options = Options(given.quick, given.search, given.original)
    try:
        with _client(given.scheduler) as client:
            print(reproduce(given.name, given.out, options, given.jobs, client))
    except KeyboardInterrupt:
        print(f"\nStopped. {given.out} keeps the finished fits for next time.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    except (ImportError, OSError, ValueError) as error:  # their messages name the cure
        sys.exit(f"Could not finish {given.name}: {error}")


def _main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no λ
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.command == "demo":
        run_demo(given.out)
    else:
        _reproduce(parser, given)


if __name__ == "__main__":
    _main()
