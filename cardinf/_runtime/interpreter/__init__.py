"""Running a kernel's source in Python, so that a small job need not wait for the compiler.

Plain Python would give other answers: NumPy's narrow scalars wrap around where numba widens them,
and Python's floats raise where the processor gives an infinity. So `rewriting` changes a kernel's
syntax tree to follow numba's `arithmetic`, and `lanes` stands in for the vector primitives. Line
numbers are kept, for tracebacks, debuggers and coverage.

Nobody knows beforehand how long a call will take. So it is an `attempt`, which is undone if it
runs out of time, and the call then starts again in machine code.
"""

from .scope import interpret

__all__ = ["interpret"]
