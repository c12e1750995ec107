"""The stored fields of one machine. Their names are part of the file format."""

from typing import Any, NamedTuple

import numpy as np

from .._data.rows import Average
from .._data.tables import Column, Schema
from .._model.machine import Machine, Parameters
from .._model.units import VISIBLE_UNITS, BernoulliUnits, CardinalityUnits, HiddenUnits
from .._training.cd import State
from .._training.masks import Moments, Topology
from .codec import checked_amounts, checked_array, checked_count, checked_history, checked_number


class Progress(NamedTuple):
    """What `partial_fit` carries on from."""

    n_epochs: int
    history: dict[str, list[float]]
    state: State


class Reading(NamedTuple):
    """How queries take their data, and their random numbers."""

    threshold: float | None
    schema: Schema | None
    rng: np.random.Generator


def pack(machine: Machine, reading: Reading, progress: Progress) -> dict[str, Any]:
    """The fields to store."""
    (_, visible, hidden), state, schema = machine, progress.state, reading.schema
    return {
        **_pack_parameters(machine.parameters),
        "visible": visible.name,
        "variance": visible.variance if np.any(visible.is_real) else None,
        "table": schema
        and {"library": schema.library, "columns": [c._asdict() for c in schema.columns]},
        "potential": hidden.table if isinstance(hidden, CardinalityUnits) else None,
        "threshold": reading.threshold,
        "query_rng": reading.rng,
        "n_epochs": progress.n_epochs,
        "history": progress.history,
        "n_rows": float(state.seen.n_rows),
        "counts": state.seen.counts,
        "means": state.seen.means,
        "variances": state.seen.variances,
        "full_weight": state.full_weight,
        "velocity": _pack_parameters(state.velocity.astype(machine.parameters.weights.dtype)),
        "training_rng": state.rng,
        "activity": state.activity,
        "chains": state.chains,
        "topology": None if state.topology is None else _pack_topology(state.topology),
    }


def unpack(stored: dict[str, Any]) -> tuple[Machine, Reading, Progress]:
    """The arguments of `pack`, after checking that the fields agree with each other."""
    shape = n_hidden, _ = checked_array(stored, "components", (None, None)).shape
    parameters = _unpack_parameters(stored, shape)
    generators = stored["query_rng"], stored["training_rng"]
    if not all(isinstance(rng, np.random.Generator) for rng in generators):
        raise ValueError("a random generator is missing")
    counts, variances = (
        checked_amounts(stored, name, shape[1:]) for name in ("counts", "variances")
    )
    means = checked_array(stored, "means", shape[1:])
    seen = Average(checked_number(stored, "n_rows", 0), counts, means, variances)
    state = State(_unpack_parameters(stored["velocity"], shape), stored["training_rng"], seen)
    state.full_weight = checked_number(stored, "full_weight", 0)
    if stored["activity"] is not None:
        state.activity = checked_array(stored, "activity", (n_hidden,))
    if stored["chains"] is not None:
        state.chains = checked_array(stored, "chains", (None, n_hidden))
    if stored["topology"] is not None:
        state.topology = _unpack_topology(stored["topology"], shape, seen)
    progress = Progress(checked_count(stored, "n_epochs"), checked_history(stored), state)
    hidden = _unpack_hidden(stored["potential"], n_hidden)
    schema = None if stored["table"] is None else _unpack_schema(stored["table"], shape[1])
    visible = VISIBLE_UNITS[stored["visible"]] if schema is None else schema.units
    if np.any(visible.is_real):
        if not (variance := checked_amounts(stored, "variance", shape[1:])).all():
            raise ValueError("a variance is 0")
        visible = visible.with_variance(np.where(visible.is_real, variance, 1))
    threshold = None if stored["threshold"] is None else checked_number(stored, "threshold")
    reading = Reading(threshold, schema, stored["query_rng"])
    return Machine(parameters, visible, hidden), reading, progress


def _unpack_schema(stored: dict[str, Any], n_units: int) -> Schema:
    schema = Schema(stored["library"], [Column(**fields) for fields in stored["columns"]])
    if not schema.is_sound() or len(schema.owners) != n_units:
        raise ValueError("the table's columns do not match the weights")
    return schema


def _unpack_hidden(table: Any, n_hidden: int) -> HiddenUnits:
    if table is None:
        return BernoulliUnits()
    if not isinstance(table, np.ndarray) or table.dtype.kind != "f" or table.ndim != 1:
        raise ValueError("potential is not a table")
    return CardinalityUnits.create(n_hidden, None, table)


def _pack_parameters(parameters: Parameters) -> dict[str, Any]:
    return {
        "components": parameters.weights.T,
        "intercept_hidden": parameters.hidden_bias,
        "intercept_visible": parameters.visible_bias,
    }


def _unpack_parameters(stored: dict[str, Any], shape: tuple[int, ...]) -> Parameters:
    weights = checked_array(stored, "components", shape).T
    hidden_bias = checked_array(stored, "intercept_hidden", shape[:1])
    visible_bias = checked_array(stored, "intercept_visible", shape[1:])
    parameters = Parameters(weights, hidden_bias, visible_bias).astype(weights.dtype.type)
    if not parameters.is_finite():
        raise ValueError("a bias overflows in the precision of the weights")
    return parameters


def _pack_topology(topology: Topology) -> dict[str, Any]:
    moments = topology.moments
    return {
        "masks": topology.masks,
        "index": topology.index,
        "n_rows": moments.n_rows,
        "origin": moments.origin,
        "sums": moments.sums,
        "products": moments.products,
    }


def _unpack_topology(stored: dict[str, Any], shape: tuple[int, ...], seen: Average) -> Topology:
    n_hidden, n_features = shape
    index = checked_array(stored, "index", (n_hidden,), "i")
    if index.min() < 0 or index.max() >= n_features:
        raise ValueError("a unit has a mask that does not exist")
    moments = Moments(
        checked_number(stored, "n_rows", 0),
        checked_array(stored, "origin", (n_features,)),
        checked_array(stored, "sums", (n_features,)),
        checked_array(stored, "products", (n_features, n_features)),
    ).centred(seen)  # before format 5 the origin was a training row, which must not be saved again
    return Topology(moments, checked_array(stored, "masks", (n_features, n_features), "b"), index)
