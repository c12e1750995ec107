"""Running kernels in the interpreter whatever machine code there is."""

import collections
import contextlib
import time

from cardinf._runtime.dispatch import Kernel

compiled = Kernel.__call__


@contextlib.contextmanager
def calling(call):
    """Send every kernel's calls to `call(kernel, *args)`."""
    before = vars(Kernel).get("__call__")
    Kernel.__call__ = call
    try:
        yield
    finally:
        del Kernel.__call__
        if before:
            Kernel.__call__ = before


def interpreting(seconds):
    """Interpret each kernel for so long in all, and then run it compiled."""
    spent = collections.Counter()

    def call(kernel, *args, **options):
        start = time.perf_counter()
        if spent[kernel] < seconds and not options:
            try:
                return kernel.interpret(*args, seconds=seconds - spent[kernel])
            except TimeoutError:
                pass  # a smaller call may yet fit
            finally:
                spent[kernel] += time.perf_counter() - start
        return compiled(kernel, *args, **options)

    return calling(call)
