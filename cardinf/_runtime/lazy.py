"""Attributes that are computed on first use."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Value = TypeVar("_Value")


def lazy(compute: Callable[[Any], _Value]) -> functools.cached_property[_Value]:
    """A `cached_property` without Python 3.11's lock, which a fork could leave held for ever."""
    attribute = functools.cached_property(compute)
    vars(attribute)["lock"] = contextlib.nullcontext()
    return attribute
