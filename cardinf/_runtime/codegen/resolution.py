"""A quicker way to find the types of calls, for our own functions only.

numba tries an operator's dozens of definitions again at every use. It also compiles `min`, `max`
and `int` as functions of their own, once for each combination of argument types and options.
"""

import copy
import functools
import operator
from typing import Any

from numba.core import types
from numba.cpython.builtins import do_minmax
from numba.extending import lower_builtin, models, register_model

_COMPARISONS = {min: operator.lt, max: operator.gt}


class _Function(types.Function):
    """A function's type, which remembers its signatures."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._known: dict[Any, Any] = {}

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if not kws and tuple(args) in self._known:
            return self._known[tuple(args)]
        function, plain = self.typing_key, tuple(map(types.unliteral, args))
        are_real = all(isinstance(kind, types.Integer | types.Float) for kind in plain)
        if are_real and function in (int, min, max):
            is_rounded = function is int and isinstance(plain[0], types.Float)
            signature = (types.intp if is_rounded else context.unify_types(*plain))(*plain)
            self._impl_keys[plain] = _Function, function
            return signature
        signature = super().get_call_type(context, args, kws)
        # Any other implementation was compiled with the options of its caller.
        if not kws and self.get_impl_key(signature) is function:
            self._known[tuple(args)] = signature
        return signature


register_model(_Function)(models.OpaqueModel)


def _lower(function: Any, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    if function is int:
        return context.cast(builder, values[0], signature.args[0], signature.return_type)
    return do_minmax(context, builder, signature.args, values, _COMPARISONS[function])


for _each in int, min, max:
    lower_builtin((_Function, _each), types.VarArg(types.Any))(functools.partial(_lower, _each))


@functools.cache
def quicker(context: Any) -> Any:
    """A typing context that shares all of another's definitions."""
    ours = functools.cache(lambda function: _Function(function.templates))

    def look_up(value: Any) -> Any:
        found = context._lookup_global(value)
        return ours(found) if type(found) is types.Function else found

    twin = copy.copy(context)
    twin._lookup_global = look_up
    return twin
