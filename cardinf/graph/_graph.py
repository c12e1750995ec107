"""The factor graph, and its conversions from and to other forms."""

import os
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._labels import labels_of
from .._runtime.floats import ignoring_float_errors
from ._frames import frame_of_states
from ._queries import Queries

if TYPE_CHECKING:
    import networkx
    from pandas import DataFrame


class FactorGraph(Queries):
    """A distribution over named discrete variables: log p(h) is a sum of factors, less log Z.

    Each connected component is solved exactly if, given the evidence, it is thin enough: chains,
    trees, narrow grids and most Bayesian networks are, also with a few count factors of any size.
    A wider one gets an estimate that has passed a check, or a mode that is proved, or is refused.

    Each state has one *value*, in evidence, in results and in a count's sum. It is the state's
    label if the variable's labels are whole numbers, and otherwise its index. A pandas Series or
    DataFrame whose labels are variables' names or states' labels is matched by them.

    Arguments are copied, and a call that is refused adds nothing. Queries may run in several
    threads at once, but not while the graph is being added to.

    References
    ----------
    D. Tarlow et al., "Fast exact inference for recursive cardinality models", 2012.

    Examples
    --------
    >>> import cardinf as ci
    >>> g = FactorGraph()
    >>> _ = g.add_variables(["a", "b", "c", "d"], [0.0, 0.0, 0.0, 0.0])
    >>> _ = g.add_edges([("c", "d")], np.log(3))
    >>> one = g.add_cardinality(["a", "b", "c"], ci.exactly(1))
    >>> r = g.infer(evidence={"a": 0})
    >>> r.exact, (6 * r.marginals_array).round(6)
    (True, array([0., 2., 4., 4.]))
    """

    @ignoring_float_errors
    def to_frame(self, states: ArrayLike) -> "DataFrame":
        """A pandas table of states, with their labels. It can be given back as evidence.

        Parameters
        ----------
        states : array_like of shape (..., len(variables))
            Their values, as `mode` and `sample` give them.

        Returns
        -------
        pandas.DataFrame
            A row for each draw, and a column for each variable. Several leading axes become the
            levels of the index.
        """
        indices = self._names.states_of(states)
        axes = labels_of(states)[:-1] or [*map(range, indices.shape[:-1])]
        return frame_of_states(self._names, np.arange(self._names.size), indices, axes)

    @classmethod
    def from_uai(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model in the text format of the UAI competitions, MARKOV or BAYES.

        Variables are named 0 to n - 1, and are binary where they have two states.

        Parameters
        ----------
        path : str or path-like
            A name that ends in .gz, .bz2 or .xz is unpacked. In a .LG file the tables hold logs.

        Returns
        -------
        FactorGraph
        """
        from ._io.uai import read

        read(path, result := cls())
        return result

    @classmethod
    def from_pgmpy(cls, model: Any) -> Self:
        """Copy a discrete Bayesian or Markov network, with its names and state labels.

        Every variable becomes categorical, so count factors over them take ``state=``.

        Parameters
        ----------
        model : pgmpy.models.DiscreteBayesianNetwork or DiscreteMarkovNetwork

        Returns
        -------
        FactorGraph
        """
        from ._io.pgmpy import read

        read(model, result := cls())
        return result

    @classmethod
    def from_networkx(cls, graph: "networkx.Graph[Any]") -> Self:
        """Read an undirected graph in the form that `to_networkx` writes.

        A variable's `logit` is 0 by default. Each run of variables with the same states is added
        in one call, then the edges, then each factor node, all in the graph's order, which
        `handles` follows.

        Parameters
        ----------
        graph : networkx.Graph

        Returns
        -------
        FactorGraph
        """
        from ._io.networkx import read  # networkx is slow to import

        read(graph, result := cls())
        return result

    def to_networkx(self) -> "networkx.Graph[Any]":
        """The same distribution as a `networkx.Graph`.

        Binary variables are nodes with a `logit`, categorical ones have `logits` and any `states`,
        and edges have a `weight`. Every other factor is a node with ``kind="factor"``, and a
        `log_table` or a `potential` with any `weights` and `state`. The edge from it to each of
        its variables has an `axis`, that variable's position.

        Returns
        -------
        networkx.Graph
        """
        from ._io.networkx import write

        return write(self._planner.layout)

    def __repr__(self) -> str:
        n_factors = sum(block.n_factors for block in self._blocks.values())
        return f"<FactorGraph of {self._names.size} variables and {n_factors} factors>"
