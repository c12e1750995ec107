"""The command line: `python -m rbm demo`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ._demo import run_demo


def _main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m rbm", description="Sparse Boltzmann machines on cardinf."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="train a CaRBM on handwritten digits")
    demo.add_argument(
        "--out",
        type=Path,
        default=Path("filters.png"),
        help="the picture of the filters (default: %(default)s)",
    )
    run_demo(parser.parse_args(arguments).out)


if __name__ == "__main__":
    _main()
