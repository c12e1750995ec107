"""Quicker compilation and leaner code, through numba's private classes and attributes.

Functions that allocate nothing are compiled without reference counting, which would only cost time.
An array that is returned between those and the others would be freed twice, or never, so such a
call is refused while compiling.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from .cache import enable_cache

# For closures, with-blocks, `literally` and fusing array expressions, which no kernel has.
_UNUSED_PASSES = {
    "InlineClosureLikes",
    "WithLifting",
    "MakeFunctionToJitFunction",
    "FindLiterallyCalls",
    "NopythonRewrites",
}


def entry_point(function: Callable[..., Any], allocates: bool, **flags: Any) -> Any:
    """A dispatcher that Python can call, whose machine code is kept on disk."""
    dispatcher = _dispatcher(function, allocates, _CheckingCompiler, nogil=True, **flags)
    enable_cache(dispatcher)
    return dispatcher


def fragment(function: Callable[..., Any], allocates: bool, **flags: Any) -> Any:
    """A dispatcher whose code only ever runs as part of an entry point."""
    return _dispatcher(function, allocates, _FragmentCompiler, no_cpython_wrapper=True, **flags)


def _dispatcher(function: Callable[..., Any], allocates: bool, pipeline: type, **flags: Any) -> Any:
    options = {"_nrt": allocates, "no_cfunc_wrapper": True, "pipeline_class": pipeline}
    dispatcher = numba.njit(**options, **flags)(function)
    # numba would otherwise compile a fresh copy for every constant that an argument takes.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve((*map(types.unliteral, args),), kws)
    return dispatcher


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """numba also builds a pipeline for each mere declaration, which takes as long again."""
        if numba.version_info.short < (0, 64):  # these may hand the module itself to LLVM
            super()._optimize_functions(module)
            return
        defined = [function for function in module.functions if not function.is_declaration]
        module.data_layout = self._codegen._data_layout
        super()._optimize_functions(SimpleNamespace(functions=defined))


class _CheckingCompiler(Compiler):
    library: type = _Library

    def define_pipelines(self) -> Any:
        (pipeline,) = pipelines = super().define_pipelines()
        pipeline.passes = [
            step for step in pipeline.passes if step[0].__name__ not in _UNUSED_PASSES
        ]
        pipeline.finalize()
        return pipelines

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        if self.library is _Library:
            self.state.library.enable_object_caching()
        result, state = super().compile_extra(function), self.state
        for call, signature in state.calltypes.items():
            callee = state.typemap[call.func.name] if getattr(call, "op", "") == "call" else None
            if (
                isinstance(callee, types.Dispatcher)
                and callee.dispatcher.targetoptions.get("_nrt", True) != state.flags.nrt
                and state.targetctx.data_model_manager[signature.return_type].contains_nrt_meminfo()
            ):
                raise numba.TypingError(
                    f"{callee.dispatcher.__name__} returns an array to {function.__name__}, but "
                    f"only one of them counts references; make it a macro, or fill an argument"
                )
        return result


class _Fragment(_Library):
    """numba would optimise it and emit code that nothing runs, and again for each caller."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _FragmentCompiler(_CheckingCompiler):
    library = _Fragment
