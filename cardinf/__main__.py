"""The command line: `python -m cardinf compile`."""

import argparse
import sys
from collections.abc import Sequence

from . import __version__
from ._warmup import PARTS, compile_parts

_INTERRUPTED = 130


def _main(arguments: Sequence[str] | None = None) -> None:
    description = "Exact inference with cardinality potentials."
    parser = argparse.ArgumentParser("python -m cardinf", description=description)
    parser.add_argument("--version", action="version", version=f"cardinf {__version__}")
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "compile",
        help="compile the kernels now, so that no program waits for them",
        description="Fill the kernel cache for this processor. What is there already is kept.",
    )
    command.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)"
    )
    chosen = parser.parse_args(arguments).parts
    if unknown := [part for part in chosen if part not in PARTS]:
        command.error(f"no part is called {unknown[0]}; choose from {', '.join(PARTS)}")
    parts = [part for part in PARTS if part in chosen or not chosen]
    try:
        compile_parts(parts)
    except RuntimeError as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        print("\nStopped. What has been compiled is kept.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    print(f"Compiled: {', '.join(parts)}.")


if __name__ == "__main__":
    _main()
