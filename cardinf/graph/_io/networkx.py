"""Conversion from and to networkx."""

import copy
import itertools
import reprlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from ..._checks import as_real_array
from ..._kernels.numerics.arrays import Integers
from .._builder import Builder
from .._model.blocks.block import Block
from .._model.blocks.counts import Count
from .._model.blocks.tables import Tables
from .._model.blocks.unary import Binary, Categorical
from .._model.layout import Layout

Attributes: TypeAlias = dict[str, Any]


def write(layout: Layout) -> "nx.Graph[Any]":
    """A new networkx graph. Factor nodes are named ("factor", i), skipping names in use."""
    graph: nx.Graph[Any] = nx.Graph()
    names = layout.names.as_tuple()
    for block in layout.blocks.values():
        graph.add_nodes_from((names[v], data) for v, data in _variables_of(block))
    pairs = layout.factors.members[: 2 * layout.n_edges].reshape(-1, 2).tolist()
    for (u, v), weight in sorted(
        zip(pairs, layout.factors.values[3 : 4 * layout.n_edges : 4].tolist(), strict=True)
    ):
        graph.add_edge(names[u], names[v], weight=weight)
    labels = (("factor", i) for i in itertools.count() if ("factor", i) not in graph)
    for block in layout.blocks.values():
        for members, data in _factors_of(block):
            graph.add_node(node := next(labels), kind="factor", **data)
            graph.add_edges_from((node, names[v], {"axis": i}) for i, v in enumerate(members))
    return graph


def _variables_of(block: Block) -> Iterator[tuple[int, Attributes]]:
    if isinstance(block, Binary):
        for v, logit in zip(
            block.members.ravel().tolist(), block.parameters.ravel().tolist(), strict=True
        ):
            yield v, {"logit": logit}
    elif isinstance(block, Categorical):
        states = {} if (labels := block.domain.labels) is None else {"states": tuple(labels)}
        rows = block.parameters.reshape(-1, block.shape[-1])
        for v, logits in zip(block.members.ravel().tolist(), rows, strict=True):
            yield v, {"logits": logits.copy(), **states}


def _factors_of(block: Block) -> Iterator[tuple[Integers, Attributes]]:
    if isinstance(block, Tables):
        tables = np.broadcast_to(block.parameters, (block.n_factors, *block.table_shape))
        for members, table in zip(block.members, tables, strict=True):
            yield members, {"log_table": np.array(table)}
    elif isinstance(block, Count):
        options = {"weights": copy.copy(block.weights), "state": block.state}
        given = {name: value for name, value in options.items() if value is not None}
        yield block.members, {"potential": copy.copy(block.parameters), **given}


def read(graph: "nx.Graph[Any]", target: Builder) -> None:
    """Add a networkx graph's variables and factors to an empty graph."""
    if not isinstance(graph, nx.Graph):
        raise ValueError(f"graph must be a networkx.Graph, not {type(graph).__name__}")
    if graph.is_directed():
        raise ValueError("graph is directed, but edges here are not; pass graph.to_undirected()")
    factors = {node: data for node, data in graph.nodes(data=True) if data.get("kind") == "factor"}
    _read_variables([item for item in graph.nodes(data=True) if item[0] not in factors], target)
    edges = [edge for edge in graph.edges(data=True) if factors.keys().isdisjoint(edge[:2])]
    for u, v, data in edges:
        if data.get("weight") is None:
            raise ValueError(
                f"edge {(u, v)!r} has no weight; give it one, as with "
                f"networkx.set_edge_attributes(graph, 1.0, 'weight')"
            )
    target.add_edges([edge[:2] for edge in edges], [edge[2]["weight"] for edge in edges])
    for node, data in factors.items():
        try:
            _read_factor(graph, node, data, target)
        except ValueError as error:
            raise ValueError(f"factor node {node!r}: {error}") from None


def _read_variables(nodes: list[tuple[Hashable, Attributes]], target: Builder) -> None:
    """One call for each run of variables with the same states, which keeps their order."""
    if not nodes:
        target.add_variables([])  # so that `handles` always starts with the variables
    for domain, run in itertools.groupby(nodes, lambda item: _domain_of(*item)):
        names, data = zip(*run, strict=True)
        if domain is None:
            target.add_variables(names, [each.get("logit", 0.0) for each in data])
            continue
        try:
            logits = [each["logits"] for each in data]
            target.add_categorical(names, logits, states=data[0].get("states"))
        except ValueError as error:
            raise ValueError(f"nodes {reprlib.repr(list(names))}: {error}") from None


def _domain_of(node: Hashable, data: Attributes) -> tuple[int, Any] | None:
    """A categorical variable's number of states, and any labels."""
    if "logits" not in data:
        return None
    logits, states = as_real_array(data["logits"], f"logits of node {node!r}"), data.get("states")
    if "logit" in data or logits.ndim != 1:
        raise ValueError(
            f"node {node!r} is neither binary nor categorical; give it either one logit, or a "
            f"list of logits with one for each state"
        )
    return logits.size, tuple(states) if isinstance(states, Iterable) else states


def _read_factor(graph: "nx.Graph[Any]", node: Hashable, data: Attributes, target: Builder) -> None:
    if ("log_table" in data) == ("potential" in data):
        raise ValueError("give it either a log_table or a potential")
    links = [(link.get("axis"), name) for _, name, link in graph.edges(node, data=True)]
    by_axis = dict(links)
    if by_axis.keys() == set(range(len(links))):
        scope = [by_axis[axis] for axis in range(len(links))]
    elif ("potential" in data and np.ndim(data.get("weights", 1)) == 0) or len(links) == 1:
        scope = [name for _, name in links]
    else:
        raise ValueError(f"give its edges an axis each, from 0 to {len(links) - 1}")
    if "potential" in data:
        weights, state = data.get("weights"), data.get("state")
        target.add_cardinality(scope, data["potential"], weights=weights, state=state)
    else:
        target.add_table(scope, data["log_table"])
