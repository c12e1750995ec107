"""Quicker compilation and leaner code, through numba's private classes and attributes.

Functions that allocate nothing are compiled without reference counting, which would only cost time.
An array that is returned between those and the others would be freed twice, or never, so such a
call is refused while compiling.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import types
from numba.core.compiler import Compiler

from . import linking, resolution
from .fingerprints import digest_of, fingerprint

# For closures, with-blocks, literals, array expressions and computed messages, which no kernel has.
_UNUSED_PASSES = {
    "InlineClosureLikes",
    "WithLifting",
    "MakeFunctionToJitFunction",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "NopythonRewrites",
    "RewriteDynamicRaises",
}


class Pipeline(Compiler):
    """Compiles one of `linking.dispatchers` for one signature."""

    def define_pipelines(self) -> Any:
        """numba's own, less some passes."""
        (pipeline,) = pipelines = super().define_pipelines()
        # This one marks where each variable dies, which only reference counting needs.
        unused = _UNUSED_PASSES if self.state.flags.nrt else {*_UNUSED_PASSES, "IRLegalization"}
        pipeline.passes = [step for step in pipeline.passes if step[0].__name__ not in unused]
        pipeline.finalize()
        return pipelines

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Compile a Python function."""
        state = self.state
        state.typingctx = state.targetctx.typing_context = resolution.quicker(state.typingctx)
        self._dispatcher = linking.dispatchers[function.__module__, function.__qualname__]
        state.library = linking.Fragment(state.targetctx.codegen(), function.__qualname__)
        if self._dispatcher.is_unit:
            linking.adopt(state.library, self._dispatcher, state.args, [])
            state.library.enable_object_caching()
        result = super().compile_extra(function)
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

    def _compile_bytecode(self) -> Any:
        """numba numbers its symbols in the order of compiling, which differs between processes."""
        name = digest_of(fingerprint(self._dispatcher).digest, tuple(self.state.args))
        self.state.func_id.unique_id = int(name, 16)
        return super()._compile_bytecode()
