"""The cache of compiled kernels, keyed by all the sources that went into them."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import config
from numba.core.caching import FunctionCache, IndexDataCacheFile

_HOME = Path(__file__).parent


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@functools.cache
def _fingerprint(folder: Path) -> str | None:
    """A digest of all that a kernel in the folder can call: its own folder and this one.

    The compiler's flags are among those sources. A zipped package has none.
    """
    paths = sorted({*_HOME.glob("*.py"), *folder.glob("*.py")})
    sources = [path.read_bytes() for path in paths]
    return _digest(numba.__version__.encode(), *sources) if sources else None


class _CacheFiles(IndexDataCacheFile):
    """One file per compiled signature, named after everything that went into it.

    numba's own index ignores callees in other files, and two processes that fill it at once
    can give two signatures the same file.
    """

    def __init__(self, folder: str, kernel_name: str, fingerprint: str) -> None:
        super().__init__(folder, kernel_name, fingerprint)
        self._fingerprint = fingerprint
        self._folder = Path(folder)
        self._kernel_name = kernel_name

    def _file_name(self, key: Any) -> str:
        signature, processor = key[:2]
        variant = _digest(repr((signature, processor, config.BOUNDSCHECK, config.OPT)).encode())
        return f"{self._kernel_name}.{self._fingerprint}.{variant}.nbc"

    def load(self, key: Any) -> Any:
        # A missing or damaged file only means compiling again.
        with contextlib.suppress(Exception):
            return self._load_data(self._file_name(key))
        return None

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            self._save_data(self._file_name(key), data)
            for path in self._folder.glob(f"{self._kernel_name}.*.nbc"):
                if self._fingerprint not in path.name:
                    path.unlink()


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any], fingerprint: str) -> None:
        super().__init__(function)
        name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"
        self._cache_file = _CacheFiles(self.cache_path, name, fingerprint)


def enable_cache(dispatcher: Any) -> None:
    """Keep a function's machine code on disk, where that is safe and possible."""
    function = dispatcher.py_func
    # Without sources an upgrade would go unnoticed.
    if fingerprint := _fingerprint(Path(function.__code__.co_filename).parent):
        with contextlib.suppress(RuntimeError):  # no writable folder: compile in each process
            dispatcher._cache = _Cache(function, fingerprint)
