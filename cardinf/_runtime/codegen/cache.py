"""Machine code on disk, named after all that went into it, and checked before it is run.

numba's own cache ignores callees in other files, trusts a damaged file, and can give two signatures
one file when two processes fill it at once.
"""

import contextlib
import hashlib
import logging
import os
import pickle
import sys
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.compiler import CompileResult
from numba.misc.appdirs import AppDirs

from ..lazy import lazy
from . import linking
from .fingerprints import digest_of, fingerprint

# A free-threaded Python has the same cache tag as its sibling, but other machine code.
_PYTHON = sys.implementation.cache_tag, getattr(sys, "abiflags", ""), EXTENSION_SUFFIXES[:1]
_CHECKSUM_SIZE = 16
failures: list[str] = []  # a message for each function that this process could not keep


class Cache:
    """One function's files, one for each signature. numba's dispatcher calls the `_overload`s."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher, self._names = dispatcher, dict[Any, str]()

    @lazy
    def _folders(self) -> list[Path]:
        """All are read, so that a read-only install keeps its code. One is written."""
        source = Path(self._dispatcher.py_func.__code__.co_filename).absolute().parent
        own = f"cardinf-{digest_of(str(source))}"
        if numba.config.CACHE_DIR:
            return [Path(numba.config.CACHE_DIR, own)]
        return [source / "__pycache__", Path(AppDirs("numba", False).user_cache_dir, own)]

    @property
    def cache_path(self) -> str:
        """For the dispatcher's `stats`."""
        return str(self._folders[0])

    def has(self, signature: Any) -> bool:
        """Whether there is a file, sound or not."""
        name = self._name(signature)
        return any(os.access(folder / name, os.R_OK) for folder in self._folders)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled function, or None if its file is missing or damaged."""
        name = self._name(signature)
        for folder in self._folders:
            try:
                content = (folder / name).read_bytes()
            except OSError:
                continue
            if content == _signed(name, code := content[_CHECKSUM_SIZE:]):
                context.refresh()
                callees, parts = pickle.loads(code)
                if (units := linking.load(callees)) is not None:
                    result = CompileResult._rebuild(context, *parts)
                    linking.adopt(result.library, self._dispatcher, signature, units)
                    return result
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write the file atomically, and delete those of the function's earlier versions."""
        name, draft = self._name(signature), os.urandom(6).hex()
        content = _signed(name, pickle.dumps((linking.callees(result.library), result._reduce())))
        for folder in self._folders:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / draft).write_bytes(content)
                (folder / draft).replace(folder / name)
            except OSError as error:
                failure = error
                _remove([folder / draft])
            else:
                function, version, *_ = name.split(".")
                _remove(old for old in folder.glob(f"{function}.*") if version not in old.name)
                return
        # Windows cannot replace a file that another process is reading, which is as good.
        if not self.has(signature):
            _report(failure)

    def _name(self, signature: Any) -> str:
        """Digests keep it short, since Windows allows a path 260 characters."""
        if (key := tuple(signature)) not in self._names:
            dispatcher, config = self._dispatcher, numba.config
            processor = dispatcher.targetctx.codegen().magic_tuple()
            parts = (
                digest_of(dispatcher.__module__, dispatcher.__qualname__, _PYTHON),
                digest_of(numba.__version__, llvmlite.__version__, fingerprint(dispatcher).digest),
                digest_of(key, processor, config.BOUNDSCHECK, config.OPT),
            )
            self._names[key] = ".".join([*parts, "nbc"])
        return self._names[key]


def _signed(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()[:_CHECKSUM_SIZE] + code


def _remove(paths: Iterable[Path]) -> None:
    with contextlib.suppress(OSError):
        for path in paths:
            path.unlink()


def _report(failure: OSError) -> None:
    """Note that compiled code was not kept, and say so the first time."""
    failures.append(
        f"cardinf cannot keep its compiled code, so every process compiles it again ({failure}). "
        f"Set NUMBA_CACHE_DIR to a writable folder with a short path."
    )
    if len(failures) == 1:
        logging.getLogger("cardinf").warning(failures[0])
