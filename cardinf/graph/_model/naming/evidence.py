"""Checking what is observed. Gaps, sets and likelihoods all become a weight for each state."""

import math
import reprlib
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...._checks import Shape, as_real_array, broadcast, first_index
from ...._kernels.numerics.arrays import Floats, Integers
from ...._labels import labels_of
from ...._runtime.memory import require_memory
from .alignment import Axis, aligned, is_transposed
from .columns import columns_of, distinct_values, is_gap
from .domain import UNKNOWN
from .variables import Variables

# A mapping from names to values, or the data frame of any library.
EvidenceLike: TypeAlias = Mapping[Any, Any] | Any


class Evidence(NamedTuple):
    """What is known about the variables. The leading axes of the arrays broadcast to `shape`."""

    observed: Integers  # the variables that have one state in every case
    states: Integers  # (..., observed)
    log_weights: list[tuple[int, Floats]]  # a variable, and (..., its states)
    shape: Shape
    cases: Axis


_NOTHING = Evidence(np.zeros(0, np.int32), np.zeros(0, np.int32), [], (), Axis())


def check_evidence(names: Variables, evidence: Any, likelihoods: Any = None) -> Evidence:
    """Check evidence and likelihoods. A frame, or else the first Series, orders the cases."""
    if evidence is None and likelihoods is None:
        return _NOTHING
    frame = None if evidence is None else columns_of(evidence)
    items = frame[0] if frame else items_of(evidence, "evidence")
    soft = [item for item in items_of(likelihoods, "likelihoods") if item[1] is not None]
    variables = names.scope([name for name, _ in items])
    states = names.states_called(variables, (value for _, value in items))
    is_observed, weights = states != UNKNOWN, []
    others = np.flatnonzero(~is_observed).tolist()
    cases = (
        Axis("cases", [frame[1]]) if frame else _cases_of(names, [items[i] for i in others], soft)
    )
    shapes, columns = {"evidence": (len(frame[1]),)} if frame else {}, {}
    for i in others:
        title, value = f"evidence[{items[i][0]!r}]", items[i][1]
        if is_gap(value) and not names.domain_of(variables[i]).has_gap_label:
            continue
        values, places = distinct_values(value if frame else aligned(value, title, lambda: [cases]))
        if frame:
            _refuse_numerals(names, variables[i], values)
        shapes["evidence" if frame else title] = places.shape
        found = names.states_called(np.full(len(values), variables[i]), values)
        if (found != UNKNOWN).all():
            is_observed[i], columns[i] = True, found[places]
        else:
            weights.append((int(variables[i]), _log_weights(names, variables[i], values, places)))
    shape = broadcast(**shapes) if columns else ()
    require_memory(8 * math.prod(shape) * states.size, "the evidence")
    states = np.tile(states, (*shape, 1))
    for i, column in columns.items():
        states[..., i] = column
    for name, value in soft:
        logs = np.log(check_likelihood(names, name, value, cases))
        weights.append((int(names.scope([name])[0]), logs))
        shapes[f"likelihoods[{name!r}]"] = logs.shape[:-1]
    own = variables[is_observed], states[..., is_observed]
    return Evidence(*own, weights, broadcast(**shapes), cases)


def check_likelihood(names: Variables, name: Hashable, value: Any, cases: Axis) -> Floats:
    """One variable's weights, in the order of the cases and of its states."""
    title, domain = f"likelihoods[{name!r}]", names.domain_of(names.scope([name])[0])
    if isinstance(value, Mapping):
        by_index = {domain.index_of(key): each for key, each in value.items()}
        if len(value) != domain.size or by_index.keys() != set(range(domain.size)):
            raise ValueError(
                f"{title} has the keys {reprlib.repr(list(value))}; give a weight for each of the "
                f"states {reprlib.repr(domain.keys()[0])}, once"
            )
        each = (aligned(by_index[i], title, lambda: [cases]) for i in range(domain.size))
        value = np.stack(np.broadcast_arrays(*each), axis=-1)
    array = aligned(value, title, lambda: [cases, Axis("states", domain.keys())])
    weights = as_real_array(array, title).astype(np.float64)
    if weights.shape[-1:] != (domain.size,):
        raise ValueError(
            f"{title} has shape {weights.shape}, but needs a last axis with a weight for each of "
            f"the states {reprlib.repr(domain.keys()[0])}"
        )
    if (is_wrong := ~((weights >= 0) & (weights < np.inf))).any():
        raise ValueError(
            f"{title} holds {weights[first_index(is_wrong)]} at {first_index(is_wrong)}; give "
            f"finite weights from 0 up, not their logarithms, and equal ones where nothing is known"
        )
    return weights


def items_of(mapping: Any, name: str, keys: str = "names") -> list[tuple[Any, Any]]:
    """The items of a mapping that may be None."""
    if mapping is not None and not hasattr(mapping, "items"):
        frame = "; for a table of cases, pass a DataFrame" * (name == "evidence")
        raise ValueError(
            f"{name} must map {keys} to values, not be a {type(mapping).__name__}{frame}"
        )
    return [] if mapping is None else list(mapping.items())


def _cases_of(names: Variables, items: list[tuple[Any, Any]], soft: list[tuple[Any, Any]]) -> Axis:
    """The index of the first Series of values, or else the cases of the first table of weights."""
    for _, value in items:
        if len(indexes := labels_of(value)) == 1:
            return Axis("cases", indexes)
    for name, value in soft:
        if len(indexes := labels_of(value)) == 2:
            states = Axis("states", names.domain_of(names.scope([name])[0]).keys())
            return Axis("cases", [indexes[is_transposed(indexes, [Axis(), states])]])
    return Axis()


def _log_weights(names: Variables, variable: int, values: list[Any], places: Integers) -> Floats:
    """0 for the states that each entry allows, and -inf for the others."""
    domain = names.domain_of(variable)
    require_memory(16 * places.size * domain.size, "the evidence")
    logs = np.full((len(values), domain.size), -np.inf)
    for own, value in zip(logs, values, strict=True):
        if is_gap(value):
            if domain.has_gap_label:
                raise ValueError(
                    f"evidence for {names.name_of(variable)} holds {value!r}, which means "
                    f"unobserved, but one of its states has such a label; label that with text"
                )
            own[:] = 0.0
            continue
        is_set = isinstance(value, set | frozenset) and domain.index_of(value) == UNKNOWN
        for member in value if is_set else [value]:
            if (index := domain.index_of(member)) == UNKNOWN:
                raise ValueError(
                    f"evidence for {names.name_of(variable)} must be {domain.describe()}, not "
                    f"{member!r}; give None if it is unknown, or a set if it is one of several"
                )
            own[index] = 0.0
    return logs[places]


def _refuse_numerals(names: Variables, variable: int, values: list[Any]) -> None:
    """A reader of files turns labels such as "1" into numbers, which would pass for indices."""
    domain = names.domain_of(variable)
    for value in values if domain.labels else ():
        index = domain.index_of(value) if isinstance(value, int | float) else UNKNOWN
        if index != UNKNOWN and domain.index_of(str(int(value))) not in {UNKNOWN, index}:
            raise ValueError(
                f"the column {names.name_of(variable)} holds the number {value!r}, which is the "
                f"index of one state and spells the label of another; give the labels as text, as "
                f"read_csv(..., dtype=str) and to_frame(states) do"
            )
