"""Results as pandas tables, with the names and labels that the user gave."""

import importlib
import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._checks import Shape
from .._kernels.numerics.arrays import Floats, Integers
from .._runtime.memory import require_memory
from ._model.arrays import aranges
from ._model.naming.alignment import Axis
from ._model.naming.variables import Variables

if TYPE_CHECKING:
    from pandas import DataFrame

_CELL_BYTES = 32


def frame_of_states(
    names: Variables, variables: Integers, states: Integers, axes: Sequence[Any]
) -> "DataFrame":
    """A table of states, with a column of labels for each variable. `axes` label the rows."""
    pandas, n_rows = _pandas(), math.prod(states.shape[:-1])
    require_memory(_CELL_BYTES * states.size, "the table")
    states, blocks = states.reshape(n_rows, variables.size), [pandas.DataFrame(index=range(n_rows))]
    for domain, own in names.by_domain(variables):
        labels = _index_of(domain.keys()[0]).to_numpy()
        blocks.append(pandas.DataFrame(labels[states[:, own]], columns=own))
    frame = pandas.concat(blocks, axis=1).sort_index(axis=1)
    frame.columns = _index_of(names.names_of(variables))
    if axes:
        frame.index = _product_of(axes)
    return frame


def frame_by_state(
    names: Variables, sizes: Integers, axes: Sequence[Any], **columns: Floats
) -> "DataFrame":
    """A row for each case, variable and state. Each column comes as (..., variables, states)."""
    pandas, n_cases, n_states = _pandas(), math.prod(map(len, axes)), int(sizes.sum())
    require_memory(_CELL_BYTES * (3 + len(columns)) * n_cases * n_states, "the table")
    labels: list[Hashable] = []
    firsts, numbers = np.zeros(sizes.size, np.int64), np.arange(sizes.size)
    for domain, own in names.by_domain(numbers):
        firsts[own] = len(labels)
        labels += domain.keys()[0]
    variables, states = np.repeat(numbers, sizes), aranges(0 * firsts, sizes)
    keys = {
        "variable": _index_of(names.names_of(numbers)).take(np.tile(variables, n_cases)),
        "state": _index_of(labels).take(np.tile(firsts[variables] + states, n_cases)),
    }
    if axes:
        keys = {"case": _product_of(axes).to_flat_index().repeat(n_states)} | keys
    values = {name: column[..., variables, states].ravel() for name, column in columns.items()}
    return pandas.DataFrame(keys | values)


def axes_of(shape: Shape, cases: Axis) -> list[Sequence[Hashable]]:
    """The labels along each batch axis. Those of the cases go with the last."""
    axes: list[Sequence[Hashable]] = [range(n) for n in shape]
    if shape and cases.keys and len(cases.keys[0]) == shape[-1]:
        axes[-1] = cases.keys[0]
    return axes


def _index_of(labels: list[Hashable]) -> Any:
    """A pandas index that leaves tuples and labels of mixed types as they are."""
    is_mixed = len({*map(type, labels)}) > 1
    return _pandas().Index(labels, dtype=object if is_mixed else None, tupleize_cols=False)


def _product_of(axes: Sequence[Any]) -> Any:
    indexes = [axis if hasattr(axis, "nlevels") else _pandas().Index(axis) for axis in axes]
    if len(indexes) == 1:
        return indexes[0]
    return _pandas().MultiIndex.from_product([index.to_flat_index() for index in indexes])


def _pandas() -> Any:
    try:
        return importlib.import_module("pandas")
    except ImportError as error:
        raise ImportError("to_frame needs pandas; run: pip install pandas") from error
