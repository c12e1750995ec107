"""Calling HiGHS through SciPy so that Ctrl-C stops it.

The solver ignores signals, so all but short runs go to a process that can be killed. Both places
give the same result.
"""

import pickle
import subprocess
import sys
from typing import Any, Literal

_MOST_TERMS_HERE, _SECONDS_HERE = 150_000, 0.7
_AT_LIMIT = 1
_CHILD = """
import pickle, sys
sys.path[:] = sys.argv[2:]
from scipy import optimize
result = getattr(optimize, sys.argv[1])(**pickle.load(sys.stdin.buffer))
sys.stdout.buffer.write(b"result:" + pickle.dumps(result))
"""


def highs(name: Literal["linprog", "milp"], n_terms: int, seconds: float, **arguments: Any) -> Any:
    """The result of that function of `scipy.optimize`, for a programme with so many terms."""
    from scipy import optimize  # slow to import

    def within(seconds: float) -> dict[str, Any]:
        return arguments | {"options": arguments["options"] | {"time_limit": seconds}}

    if n_terms <= _MOST_TERMS_HERE:
        result = getattr(optimize, name)(**within(_SECONDS_HERE))
        if result.status != _AT_LIMIT or "Time limit" not in result.message:
            return result
    command = [sys.executable, "-c", _CHILD, name, *map(str, sys.path)]
    request = pickle.dumps(within(seconds))
    done = subprocess.run(command, input=request, capture_output=True, check=True)
    return pickle.loads(done.stdout.partition(b"result:")[2])  # the solver may have printed
