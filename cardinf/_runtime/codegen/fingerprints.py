"""What a compiled function depends on, read from the live objects and not from their files.

So a comment, or a change to a function that it never calls, leaves its machine code valid.
"""

import functools
import hashlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

_IMPORTED_AT = time.time()
# These shape all machine code without being called by any kernel.
_RUNTIME = [
    hashlib.sha256((Path(__file__).parent / name).read_bytes()).hexdigest()
    for name in ("linking.py", "pipeline.py", "resolution.py", "../simd/vector.py")
]


class Fingerprint(NamedTuple):
    """A digest of a function and of all that it can call, which keys the cache."""

    digest: str
    size: int  # bytes of their bytecode
    files: frozenset[str]


def digest_of(*parts: object) -> str:
    """A short name for some values with stable reprs."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@functools.cache
def fingerprint(function: Callable[..., Any]) -> Fingerprint:
    """Walk the call graph of a plain or a compiled function."""
    reached, parts, size = {function: 0}, [], 0
    for each in (pending := [function]):  # it grows, but each function is added once
        text, callees, own_size = _summary(each, function.__module__.partition(".")[0])
        for callee in callees:
            if callee not in reached:
                reached[callee] = len(reached)
                pending.append(callee)
        parts.append((text, [reached[callee] for callee in callees]))
        size += own_size
    files = frozenset(getattr(each, "__wrapped__", each).__code__.co_filename for each in reached)
    return Fingerprint(digest_of(_RUNTIME, parts), size, files)


@functools.cache
def is_as_imported(function: Callable[..., Any]) -> bool:
    """Whether its files are unchanged since import. The interpreter reads them again."""
    paths = map(Path, fingerprint(function).files)
    return all(path.exists() and path.stat().st_ctime <= _IMPORTED_AT for path in paths)


@functools.cache
def _summary(function: Any, package: str) -> tuple[str, list[Any], int]:
    """A digest of one function and the constants that it reads, and the functions it names."""
    options = getattr(getattr(function, "compiled", function), "targetoptions", {})
    plain = getattr(function, "__wrapped__", function)
    codes, callees = list(_nested(plain.__code__)), []
    names = list(dict.fromkeys(name for code in codes for name in code.co_names))

    def describe(value: Any) -> Any:
        inner = getattr(value, "__wrapped__", value)
        if isinstance(inner, FunctionType) and is_ours(inner.__module__):
            callees.append(value)
            return "call"
        if isinstance(value, ModuleType):
            own = vars(value) if is_ours(value.__name__) else {}
            found = [name for name in names if name in own and own[name] is not value]
            return value.__name__, [(name, describe(own[name])) for name in found]
        if isinstance(value, tuple | list):
            return type(value).__name__, list(map(describe, value))
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, int | float | str | slice | np.generic | None):
            return value
        kind = value if hasattr(value, "__qualname__") else type(value)
        return kind.__qualname__, getattr(value, "_fields", None)

    def is_ours(module: str) -> bool:
        return module.partition(".")[0] in (package, __name__.partition(".")[0])

    read = [(name, plain.__globals__[name]) for name in names if name in plain.__globals__]
    cells = [cell.cell_contents for cell in plain.__closure__ or ()]
    constants = [[c for c in code.co_consts if c != plain.__doc__ or c is None] for code in codes]
    values = describe([read, cells, constants, plain.__defaults__])
    bytecode = [(code.co_code, code.co_names, code.co_argcount) for code in codes]
    text = digest_of(plain.__module__, plain.__qualname__, options, bytecode, values)
    return text, callees, len(plain.__code__.co_code) if options else 0


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
