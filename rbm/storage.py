"""Estimators and their values as JSON and arrays.

Numbers, strings, None and lists stand as they are. Anything else becomes an object with one key,
which names its kind.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from . import archive
from .files import PathLike
from .npz import Arrays
from .schedules import tabulate
from .units import Bounds

_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"


class Saveable(BaseEstimator):
    """An estimator that `rbm.load` can bring back."""

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one .npz file, at exactly this path, for `rbm.load`.

        The file appears whole or not at all, and holds no pickle. A callable argument is stored
        as its values. What cannot be stored raises a ValueError before anything is written.
        """
        check_is_fitted(self)
        arrays: Arrays = {}
        model = _encode(self, "model", arrays)
        archive.write(path, model, arrays)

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
    array: NDArray[Any] = stored[name]
    fits = array.ndim == len(shape) and all(
        length == wanted or (wanted is None and length > 0)
        for length, wanted in zip(array.shape, shape, strict=True)
    )
    if not fits or array.dtype.kind != kind or (kind == "f" and array.itemsize not in (4, 8)):
        raise ValueError(f"{name} has shape {array.shape} and type {array.dtype}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array


def checked_history(stored: dict[str, Any]) -> dict[str, list[float]]:
    """The stored `history_`."""
    return {name: list(map(float, values)) for name, values in stored["history"].items()}


def _encode(value: Any, where: str, arrays: Arrays) -> Any:
    """A value as JSON, with its arrays moved to `arrays`. `where` is its dotted name."""

    def each(items: Any) -> list[Any]:
        return [_encode(item, f"{where}.{i}", arrays) for i, item in enumerate(items)]

    def fields(mapping: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _encode(item, f"{where}.{key}", arrays) for key, item in mapping.items()}

    match value:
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
        case Saveable() if type(value).__module__.startswith(f"{__package__}."):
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


def decode(node: Any, arrays: Arrays, classes: Mapping[str, type[Saveable]]) -> Any:
    """The value that a JSON node stands for. Only the given classes can be built."""
    if isinstance(node, list):
        return [decode(item, arrays, classes) for item in node]
    if not isinstance(node, dict):
        return node
    [(kind, content)] = node.items()
    if isinstance(content, dict):
        content = {key: decode(item, arrays, classes) for key, item in content.items()}
    else:
        content = decode(content, arrays, classes)
    match kind:
        case "array":
            return arrays[content]
        case "objects":
            return np.array(content, object)
        case "tuple":
            return tuple(content)
        case "dict":
            return content
        case "bounds":
            return Bounds(*content)
        case "generator" | "random_state" if content["bit_generator"] in _BIT_GENERATORS:
            bits = getattr(np.random, content["bit_generator"])()
            if kind == "generator":
                bits.state = content
                return np.random.Generator(bits)
            random_state = np.random.RandomState(bits)
            random_state.set_state(content)
            return random_state
        case "estimator":
            return _build(classes[content["class"]], content)
    raise ValueError(f"{kind!r} is no kind of stored value")


def _build(cls: type[Saveable], stored: dict[str, Any]) -> Saveable:
    estimator = cls(**stored["params"])
    if stored["output"] is not None:
        estimator.set_output(transform=stored["output"])
    if stored["fitted"] is not None:
        estimator._restore(stored["fitted"])
    if (names := stored["feature_names"]) is not None:
        if names.shape != (estimator.n_features_in_,):
            raise ValueError("the feature names do not match the weights")
        estimator.feature_names_in_ = names
    return estimator
