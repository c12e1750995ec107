"""Machine code on disk, named after all that went into it, and checked before it is run.

numba's own cache ignores callees in other files, trusts a damaged file, and can give two signatures
one file when two processes fill it at once. This one is built on numba's private classes.
"""

import contextlib
import functools
import hashlib
import logging
import pickle
import re
import sys
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

# Parsing the sources would take a tenth of a second at every import.
_IMPORT = re.compile(r"^ *(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)
# A free-threaded Python has the same cache tag as its sibling, but other machine code.
_PYTHON = sys.implementation.cache_tag, getattr(sys, "abiflags", ""), EXTENSION_SUFFIXES[:1]
_DIGEST_SIZE = 12
failures: list[str] = []  # a message for each kernel that this process could not keep


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:_DIGEST_SIZE]


@functools.cache
def _read(name: str) -> tuple[str, set[str]]:
    """The digest of a module's source, and the names that it imports, which may be modules."""
    module = sys.modules[name]
    source, imported = Path(module.__file__ or "").read_text("utf-8"), set()
    for base, names in _IMPORT.findall(source):
        base = base and resolve_name(base, module.__package__)
        imported |= {base, *(f"{base}.{n}".lstrip(".") for n in re.findall(r"[\w.]+", names))}
    return _digest(source), imported


@functools.cache
def sources_of(module: str) -> dict[str, str]:
    """Digests of a module and of all that it imports from its own package and this one.

    That is all that its kernels can call, and includes the compiler's flags.
    """
    packages = {name.partition(".")[0] for name in (module, __name__)}
    digests, pending = {}, [module]
    for name in pending:  # it grows, but each module is read once
        if name not in digests and name in sys.modules and name.partition(".")[0] in packages:
            digests[name], imported = _read(name)
            pending += imported
    return dict(sorted(digests.items()))


class _CacheFiles(IndexDataCacheFile):
    """One file for each compiled signature, which starts with a checksum."""

    def __init__(self, folder: str, kernel: str, version: str) -> None:
        super().__init__(folder, kernel, version)
        self._folder, self._kernel, self._code_version = Path(folder), kernel, version

    def _path(self, key: Any) -> Path:
        variant = _digest(key, numba.config.BOUNDSCHECK, numba.config.OPT)  # types and processor
        return self._folder / f"{self._kernel}.{self._code_version}.{variant}.nbc"

    @staticmethod
    def _signed(path: Path, code: bytes) -> bytes:
        return hashlib.sha256(path.name.encode() + code).digest()[:_DIGEST_SIZE] + code

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):  # a missing or damaged file only means compiling again
            content = (path := self._path(key)).read_bytes()
            if content == self._signed(path, code := content[_DIGEST_SIZE:]):
                return pickle.loads(code)
        return None

    def save(self, key: Any, data: Any) -> None:
        path = self._path(key)
        try:
            with self._open_for_write(str(path)) as file:
                file.write(self._signed(path, self._dump(data)))
        except PermissionError:
            if self.load(key) is None:  # Windows cannot replace a file that another process reads
                raise
        with contextlib.suppress(OSError):
            for other in self._folder.glob(f"{self._kernel}.*.nbc"):
                if self._code_version not in other.name:
                    other.unlink()


def _report(failure: Exception) -> None:
    """Note that compiled code was not kept, and say so the first time."""
    failures.append(
        f"cardinf cannot keep its compiled code, so every process compiles it again ({failure}). "
        f"Set NUMBA_CACHE_DIR to a writable folder with a short path."
    )
    if len(failures) == 1:
        logging.getLogger("cardinf").warning(failures[0])


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        # Read at import, so that an upgrade under a running process cannot label old code as new.
        sources = sources_of(function.__module__)
        super().__init__(function)
        # Digests keep the names short, since Windows allows a path 260 characters.
        kernel = _digest(function.__module__, function.__name__, _PYTHON)
        version = _digest(numba.__version__, llvmlite.__version__, sources)
        self._cache_file = _CacheFiles(self.cache_path, kernel, version)

    def save_overload(self, signature: Any, data: Any) -> None:
        try:
            self._save_overload(signature, data)
        except OSError as failure:
            _report(failure)


class _NoCache(NullCache):
    def __init__(self, failure: Exception) -> None:
        self._failure = failure

    def save_overload(self, signature: Any, data: Any) -> None:
        _report(self._failure)


def enable_cache(dispatcher: Any) -> None:
    """Keep a function's machine code on disk, unless it has no sources or no writable folder."""
    try:
        dispatcher._cache = _Cache(dispatcher.py_func)
    except (OSError, UnicodeError, RuntimeError) as failure:
        dispatcher._cache = _NoCache(failure)
