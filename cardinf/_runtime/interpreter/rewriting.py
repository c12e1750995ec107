"""A kernel's code with calls to `arithmetic` and `attempt` wherever they are needed."""

import ast
import functools
import threading
from pathlib import Path
from types import CodeType
from typing import Any

from ..forks import delaying_forks

_LOAD, _STORE = ast.Load(), ast.Store()
_parsing = threading.Lock()  # Python 3.11 raises SystemError if threads switch within `ast.parse`


@functools.cache
def _definitions(path: str) -> dict[int, ast.FunctionDef]:
    """A file's functions, nested ones too, by their first line."""
    with delaying_forks, _parsing:
        found, pending = {}, list(ast.parse(Path(path).read_bytes()).body)
    for node in pending:
        if isinstance(node, ast.FunctionDef):
            found[min([node.lineno, *(each.lineno for each in node.decorator_list)])] = node
            pending += node.body
    return found


@functools.cache
def rewritten(path: str, line: int) -> CodeType:
    """The code of the function that starts on a line. What it had as a closure is now global."""
    function = _definitions(path)[line]
    function = _like(function, body=_rewrite(function.body), decorator_list=[])
    module = compile(ast.Module([function], []), path, "exec")
    # From Python 3.14 the annotations are a function too.
    codes = (code for code in module.co_consts if isinstance(code, CodeType))
    return next(code for code in codes if code.co_name == function.name)


def _like(node: Any, **changes: Any) -> Any:
    """Trees are shared among threads, so they are copied and never changed."""
    return type(node)(**vars(node) | changes)


def _new(kind: type, at: Any, *fields: Any) -> Any:
    return kind(*fields, lineno=at.lineno, col_offset=0, end_lineno=at.lineno, end_col_offset=0)


def _call(name: str, *arguments: Any) -> Any:
    return _new(ast.Call, at := arguments[0], _new(ast.Name, at, name, _LOAD), [*arguments], [])


def _named(name: str, value: Any) -> tuple[Any, Any]:
    """An expression that keeps its value, and one that reads it again."""
    kept = _new(ast.NamedExpr, value, _new(ast.Name, value, name, _STORE), value)
    return kept, _new(ast.Name, value, name, _LOAD)


def _target(node: Any, array: Any, index: Any) -> Any:
    kept, again = _named("__array", array)
    index = _named("__index", _call("__overwriting", again, index))[0]
    return _new(ast.Subscript, node, kept, index, _STORE)


def _operation(at: Any, left: Any, op: Any, right: Any) -> Any:
    if type(op) in (ast.Div, ast.Pow, ast.LShift):
        return _call(f"__{type(op).__name__}", left, right)
    return _new(ast.BinOp, at, left, op, right)


def _can_exit(statements: list[Any]) -> bool:
    """Whether they can end the loop that holds them."""
    return any(
        type(each) in (ast.Break, ast.Return) or _can_exit(getattr(each, "body", []))
        for each in statements
    )


def _rewrite(node: Any) -> Any:
    if type(node) is list:
        return [_rewrite(each) for each in node]
    if type(node) in (ast.Name, ast.Constant) or not getattr(node, "_fields", None):
        return node
    node = _like(node, **{field: _rewrite(getattr(node, field)) for field in node._fields})
    match node:
        case ast.Subscript(ctx=ast.Store()):
            return _target(node, node.value, node.slice)
        case ast.Call(func=ast.Attribute(attr="uint64"), args=[value]):
            return _call("__uint64", value)
        case ast.Call(func=ast.Attribute(attr="fill", value=array), args=[value]):
            return _call("__fill", array, value)
        case ast.Call(func=ast.Name(id="range" | "enumerate" | "min" | "max" | "len")):
            return node
        case ast.Subscript() | ast.Call():
            return _call("__widen", node)
        case ast.BinOp():
            return _operation(node, node.left, node.op, node.right)
        case ast.Assign(targets=[ast.Tuple()]) if type(node.value) is not ast.Tuple:
            node.value = _call("__unpacked", node.value)
        case ast.AugAssign(target=ast.Name() as name):  # vectors are values, and never change
            value = _operation(node, _like(name, ctx=_LOAD), node.op, node.value)
            return _new(ast.Assign, node, [name], value)
        case ast.AugAssign(target=ast.Subscript() as entry):
            array, index = (_new(ast.Name, node, name, _LOAD) for name in ("__array", "__index"))
            old = _call("__widen", _like(entry, ctx=_LOAD))
            target = _new(ast.Subscript, node, array, index, _STORE)
            return _new(ast.Assign, node, [target], _operation(node, old, node.op, node.value))
        case ast.For():
            may_leave = _new(ast.Constant, node, _can_exit(node.body))
            match node.iter:
                case ast.Call(func=ast.Name(id="enumerate"), args=arguments):
                    arguments[0] = _call("__timed", arguments[0], may_leave)
                case _:
                    node.iter = _call("__timed", node.iter, may_leave)
        case ast.While():
            node.test = _call("__in_time", node.test)
    return node
