"""Running a function in a fresh Python, which is killed with its own children if it hangs."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATIENCE = 900  # seconds; enough to compile on a busy machine


@contextlib.contextmanager
def child(code, *, wrapper=(), folder=ROOT, **environment):
    """A process that imports from `folder`. A variable given as None is left out."""
    settings = os.environ | {"PYTHONPATH": folder} | environment
    with subprocess.Popen(
        [*wrapper, sys.executable, "-u", "-c", code],
        cwd=folder,
        env={name: str(value) for name, value in settings.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:

        def kill():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        (timer := threading.Timer(PATIENCE, kill)).start()
        try:
            yield process
        finally:
            timer.cancel()
            kill()


def output_of(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output


def calling(function):
    """Code that calls a function of a test module."""
    return f"from {function.__module__} import {function.__name__} as f; f()"
