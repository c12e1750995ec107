"""Machine code that is made once, and then called by name.

numba copies each function's code into every caller, where it is optimised and emitted again. Here
only a `Fragment` is copied. A `Unit` has machine code of its own, which must be loaded before its
callers are.
"""

from types import SimpleNamespace
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary

LEAST_UNIT = 2500  # bytes of bytecode; smaller units would slow short rows by a twentieth
dispatchers: dict[tuple[str, str], Any] = {}  # by module and name, for finding a cached callee


class _Library(JITCodeLibrary):
    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.units: dict[Unit, None] = {}  # that it calls

    def add_linking_library(self, library: Any) -> None:
        if isinstance(library, Unit):
            self.units[library] = None
        else:
            super().add_linking_library(library)
            self.units |= getattr(library, "units", {})

    def _optimize_functions(self, module: Any) -> None:
        """numba also builds a pipeline for each mere declaration, which takes as long again."""
        if numba.version_info.short < (0, 64):  # these may hand the module itself to LLVM
            super()._optimize_functions(module)
            return
        defined = [function for function in module.functions if not function.is_declaration]
        module.data_layout = self._codegen._data_layout
        super()._optimize_functions(SimpleNamespace(functions=defined))


class Fragment(_Library):
    """Code that only ever runs as part of a caller, and so is neither optimised nor emitted."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class Unit(_Library):
    """A function's machine code."""

    source: tuple[tuple[str, str], Any]  # its key in `dispatchers`, and its signature

    def serialize_using_object_code(self) -> Any:
        """Without its callees."""
        bitcode = super()._get_module_for_linking().as_bitcode()
        return self.name, "object", (self._get_compiled_object(), bitcode)

    def _get_module_for_linking(self) -> Any:
        """For a user's function. It gets the callees too, which numba's cache would not load."""
        module, pending = super()._get_module_for_linking().clone(), [self]
        for unit in pending:  # it grows, but each unit is added once
            pending += [callee for callee in unit.units if callee not in pending]
        # LLVM takes from each only what is called by then, so callers go first.
        for unit in sorted(pending[1:], key=Unit._height, reverse=True):
            module.link_in(JITCodeLibrary._get_module_for_linking(unit), preserve=True)
        return module

    def _height(self) -> int:
        return 1 + max(map(Unit._height, self.units), default=0)


def adopt(library: Any, dispatcher: Any, signature: Any, units: list[Unit]) -> None:
    """Make a unit of a library that is new, or that numba has rebuilt from the cache."""
    library.__class__, library.units = Unit, dict.fromkeys(units)
    library.source = (dispatcher.__module__, dispatcher.__qualname__), tuple(signature)


def callees(unit: Unit) -> list[Any]:
    """What `load` needs."""
    return [
        (*callee.source, _compiled(*callee.source).fndesc.mangled_name) for callee in unit.units
    ]


def load(callees: list[Any]) -> list[Unit] | None:
    """Load units or compile them. None if a name is not the one that their caller will ask for."""
    results = [_compiled(key, signature) for key, signature, _ in callees]
    is_linked = [each.fndesc.mangled_name for each in results] == [name for *_, name in callees]
    return [each.library for each in results] if is_linked else None


def _compiled(key: tuple[str, str], signature: Any) -> Any:
    dispatchers[key].compile(signature)
    return dispatchers[key].overloads[signature]
