"""Estimators and their values as JSON and arrays.

Numbers, strings, None and lists stand as they are. Anything else becomes an object with one key,
which names its kind.
"""

import json
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .._model.units import Bounds
from .._training.schedules import tabulate
from . import model_file
from .files import Arrays, PathLike
from .migration import upgrade

_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"
_DEEPEST = 50  # of stored values in each other; a network needs 8
_CLASSES: dict[str, type["Saveable"]] = {}  # our estimators, which alone can be stored


class Saveable(BaseEstimator):
    """An estimator that `rbm.load` can bring back."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("rbm.") and "__init__" in vars(cls):
            _CLASSES[cls.__name__] = cls

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one .npz file, at exactly this path, for `rbm.load`.

        The file appears whole or not at all, and holds no pickle. A callable argument is stored
        as its values. What cannot be stored, or would not load again, raises a ValueError before
        anything is written.

        Parameters
        ----------
        path : str or path-like
        """
        check_is_fitted(self)
        arrays: Arrays = {}
        model = _encode(self, "model", arrays)
        try:  # nothing may take the place of a good file unless it loads
            decode(json.loads(json.dumps(model)), dict(arrays), model_file.VERSION)
        except Exception as error:
            raise ValueError(
                f"cannot save {path}, as it would not load again ({error}). If attributes were "
                f"changed by hand, give them their shapes again or use from_parameters"
            ) from error
        model_file.write(path, model, arrays)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def _storable_params(self) -> dict[str, Any]:
        """The arguments, with each callable replaced by its values."""
        params: dict[str, Any] = self.get_params(deep=False)
        for name in "learning_rate", "momentum":
            if callable(params.get(name)):
                params[name] = tabulate(params[name], name, params["n_iter"])
        return params

    def _export(self) -> dict[str, Any]:
        """The fitted state."""
        raise NotImplementedError

    def _restore(self, stored: dict[str, Any]) -> None:
        """Take on a fitted state, raising if it does not hold together."""
        raise NotImplementedError


def checked_array(
    stored: dict[str, Any], name: str, shape: tuple[int | None, ...], kind: str = "f"
) -> NDArray[Any]:
    """A stored array of finite values. None in `shape` stands for any positive length."""
    array = stored[name]
    if not isinstance(array, np.ndarray):
        raise ValueError(f"{name} is not an array")
    fits = array.ndim == len(shape) and all(
        length == wanted or (wanted is None and length > 0)
        for length, wanted in zip(array.shape, shape, strict=True)
    )
    if not fits or array.dtype.kind != kind or (kind == "f" and array.itemsize not in (4, 8)):
        raise ValueError(f"{name} has shape {array.shape} and type {array.dtype}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array


def checked_amounts(stored: dict[str, Any], name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """A stored array of finite values, none of them negative."""
    if (array := checked_array(stored, name, shape)).min() < 0:
        raise ValueError(f"{name} has negative values")
    return array


def checked_count(stored: dict[str, Any], name: str, least: int = 0) -> int:
    """A stored whole number."""
    count = stored[name]
    if type(count) is not int or not least <= count < 2**63:
        raise ValueError(f"{name} is {count!r}, which is not a count from {least}")
    return count


def checked_number(stored: dict[str, Any], name: str, least: float = -math.inf) -> float:
    """A stored finite number."""
    number = stored[name]
    if type(number) not in (int, float) or not math.isfinite(number) or number < least:
        raise ValueError(f"{name} is {number!r}, which is not a finite number in its range")
    return float(number)


def checked_history(stored: dict[str, Any]) -> dict[str, list[float]]:
    """The stored `history_`."""
    history = stored["history"]
    if not isinstance(history, dict):
        raise ValueError("history is not a dict")
    return {name: list(map(float, values)) for name, values in history.items()}


def _encode(value: Any, where: str, arrays: Arrays) -> Any:
    """A value as JSON, with its arrays moved to `arrays`. `where` is its dotted name."""

    def each(items: Any) -> list[Any]:
        return [_encode(item, f"{where}.{i}", arrays) for i, item in enumerate(items)]

    def fields(mapping: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _encode(item, f"{where}.{key}", arrays) for key, item in mapping.items()}

    match value:
        case int() if abs(value) > sys.float_info.max:
            raise ValueError(f"cannot store {where}, which is too large for a float; lower it")
        case None | bool() | int() | float() | str():
            return value
        case np.generic() if value.dtype.kind in "biuf" and value.itemsize <= 8:
            return value.item()
        case list() | range():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case dict():
            return {"dict": fields(value)}
        case _ if isinstance(value, Bounds):
            return {"bounds": each([value.low, value.high])}
        case np.random.RandomState():
            return {"random_state": fields(value.get_state(legacy=False))}
        case np.random.Generator():
            return {"generator": fields(value.bit_generator.state)}
        case FrozenEstimator():
            return {"frozen": _encode(value.estimator, f"{where}.frozen", arrays)}
        case Saveable() if type(value) in _CLASSES.values():
            return {"estimator": fields(_describe(value))}
        case _ if hasattr(value, "__array__") and not isinstance(value, np.generic):
            array = np.asarray(value)
            if array.dtype.hasobject:
                return {"objects": each(array)}
            arrays[where] = array
            return {"array": where}
    cure = "save an rbm class instead" if isinstance(value, Saveable) else "use plain values"
    raise ValueError(f"cannot store {where}, a {type(value).__name__}, without pickle; {cure}")


def _describe(estimator: Saveable) -> dict[str, Any]:
    return {
        "class": type(estimator).__name__,
        "params": estimator._storable_params(),
        "output": getattr(estimator, "_sklearn_output_config", {}).get("transform"),
        "feature_names": getattr(estimator, "feature_names_in_", None),
        "fitted": estimator._export() if estimator.__sklearn_is_fitted__() else None,
    }


def decode(node: Any, arrays: Arrays, version: int, depth: int = 0) -> Any:
    """The value that a JSON node stands for. Only our own classes can be built.

    Each array is taken out of `arrays`, so that a small file cannot ask for many copies of it.
    """

    def each(items: list[Any]) -> list[Any]:
        return [decode(item, arrays, version, depth + 1) for item in items]

    def fields(mapping: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(mapping, each([*mapping.values()]), strict=True))

    if isinstance(node, int) and abs(node) > sys.float_info.max:
        raise ValueError("it holds a number that is too large for a float")
    if not isinstance(node, list | dict):
        return node
    if depth > _DEEPEST:
        raise ValueError(f"its values are nested more than {_DEEPEST} deep")
    if isinstance(node, list):
        return each(node)
    match list(node.items()):
        case [("array", str(name))]:
            return arrays.pop(name)
        case [("objects", list(items))]:
            return np.fromiter(each(items), object)
        case [("tuple", list(items))]:
            return tuple(each(items))
        case [("dict", dict(content))]:
            return fields(content)
        case [("bounds", [_, _] as ends)]:
            return Bounds(*each(ends))
        case [("generator", dict(content))]:
            return np.random.Generator(_bit_generator(fields(content)))
        case [("random_state", dict(content))]:
            random_state = np.random.RandomState(_bit_generator(state := fields(content)))
            random_state.set_state(state)
            return random_state
        case [("frozen", {"estimator": _} as content)]:
            return FrozenEstimator(*each([content]))
        case [("estimator", {"class": str(name)} as content)] if name in _CLASSES:
            return _build(_CLASSES[name], upgrade(fields(content), version))
    raise ValueError(f"{node!r:.80} is no kind of stored value")


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    """NumPy takes any state, and would then read out of bounds, or draw zeros for ever."""
    if (name := state["bit_generator"]) not in _BIT_GENERATORS:
        raise ValueError(f"{name!r} is no random generator")
    bits: np.random.BitGenerator = getattr(np.random, name)()
    bits.state = state
    match bits.state:
        case {"state": {"key": key, "pos": position}}:
            is_sound = 0 <= position <= len(key) and key[1:].any()
        case {"buffer": buffer, "buffer_pos": position}:
            is_sound = 0 <= position <= len(buffer)
        case {"state": {"inc": increment}}:
            is_sound = increment % 2 == 1
        case _:
            is_sound = True
    if not is_sound:
        raise ValueError(f"a {name} generator has a state that it could never reach")
    return bits


def _build(cls: type[Saveable], stored: dict[str, Any]) -> Saveable:
    """Arguments are taken as they were saved. As ever, they are checked when they are used."""
    estimator = cls(**stored["params"])
    if (output := stored["output"]) is not None:
        if not isinstance(output, str):
            raise ValueError(f"{output!r} is no kind of output")
        estimator.set_output(transform=output)
    if stored["fitted"] is not None:
        estimator._restore(stored["fitted"])
    if (names := stored["feature_names"]) is not None:
        if getattr(names, "shape", None) != (estimator.n_features_in_,):
            raise ValueError("the feature names do not match the weights")
        if not all(isinstance(name, str) for name in names):
            raise ValueError("a feature's name is not a string")
        estimator.feature_names_in_ = names
    return estimator
