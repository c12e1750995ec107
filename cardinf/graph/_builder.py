"""Adding to a graph: each call is checked, and kept as a block."""

from collections.abc import Hashable, Iterable

from numpy.typing import ArrayLike

from .._potentials import PotentialLike
from ._model.blocks.block import Block, Handle
from ._model.blocks.counts import Count
from ._model.blocks.edges import Edges
from ._model.blocks.tables import Tables
from ._model.blocks.unary import Binary, Categorical
from ._model.naming.variables import Variables


class Builder:
    """The part of `FactorGraph` that holds its variables and factors."""

    def __init__(self) -> None:
        self._names = Variables()
        self._blocks: dict[Handle, Block] = {}

    @property
    def variables(self) -> tuple[Hashable, ...]:
        """The names, in the order in which they were added. All arrays follow it."""
        return self._names.as_tuple()

    @property
    def handles(self) -> tuple[Handle, ...]:
        """What each `add_*` call returned, in order."""
        return tuple(self._blocks)

    def add_variables(self, names: Iterable[Hashable], logits: ArrayLike = 0.0) -> Handle:
        """Add binary variables. Each adds logit·h to log p.

        Parameters
        ----------
        names : iterable of hashable, or array of any shape
            Arrays are read row by row. Integer arrays or ranges that count up from 0 are fastest.
        logits : array_like
            One for each name, or one for all. -inf fixes a variable off and +inf on; it then
            adds nothing to log p.

        Returns
        -------
        Handle
            For `Inference.belief`, and for ``parameters=``.
        """
        return self._add(Binary.add(self._names, names, logits))

    def add_categorical(
        self,
        names: Iterable[Hashable],
        logits: ArrayLike,
        *,
        states: Iterable[Hashable] | None = None,
    ) -> Handle:
        """Add variables with S states each. Each adds the logit of its state to log p.

        Parameters
        ----------
        names : iterable of hashable, or array of any shape
            As for `add_variables`.
        logits : array_like of shape (m, S) or (S,)
            A row for each name, or one for all. -inf forbids a state.
        states : iterable of S hashables, optional
            Labels. If all are whole numbers, they are the states' values in place of 0 to S - 1.
            Otherwise evidence and ``state=`` take them as well as those indices.

        Returns
        -------
        Handle
            For `Inference.belief`, and for ``parameters=``.
        """
        return self._add(Categorical.add(self._names, names, logits, states))

    def add_edges(self, pairs: Iterable[Iterable[Hashable]], weights: ArrayLike) -> Handle:
        """Add weight·h_u·h_v to log p for each binary pair (u, v). Repeated pairs add up.

        Parameters
        ----------
        pairs : iterable of pairs of names, or array of shape (..., 2)
        weights : array_like of shape (...)
            One for each pair, or one for all. -inf forbids both ends being on.

        Returns
        -------
        Handle
            For `Inference.belief`, and for ``parameters=``.
        """
        return self._add(Edges.add(self._names, pairs, weights))

    def add_table(self, names: Iterable[Hashable], log_table: ArrayLike) -> Handle:
        """Add ``log_table[h_1, ..., h_k]`` to log p.

        Parameters
        ----------
        names : iterable of hashable
            Up to 26 variables, one for each axis.
        log_table : array_like
            Each axis has an entry for each state of its variable. -inf forbids a state.

        Returns
        -------
        Handle
            For `Inference.belief`, and for ``parameters=``.
        """
        return self._add(Tables.add_one(self._names, names, log_table))

    def add_tables(self, scopes: Iterable[Iterable[Hashable]], log_tables: ArrayLike) -> Handle:
        """Add many tables of one shape at once, such as the transitions of a sequence.

        Parameters
        ----------
        scopes : iterable of tuples of names, or array of shape (m, k)
            The k variables of each factor.
        log_tables : array_like
            With k axes, one table that all the factors share. With k + 1, a table for each.

        Returns
        -------
        Handle
            For `Inference.belief`, and for ``parameters=``.
        """
        return self._add(Tables.add(self._names, scopes, log_tables))

    def add_cardinality(
        self,
        names: Iterable[Hashable],
        potential: PotentialLike,
        *,
        weights: ArrayLike | None = None,
        state: Hashable | None = None,
    ) -> Handle:
        """Add f(Σ weight·value) over some variables to log p.

        Parameters
        ----------
        names : iterable of hashable
        potential : Bounds, array_like, callable or None
            As for `cardinf.Cardinality`, without batch axes. A table has an entry for each total
            from 0, or from the least if that is negative, to the largest.
        weights : array_like, optional
            Whole numbers from 0 up, one for each name or one for all; 1 by default.
        state : hashable, optional
            If given, a variable counts as 1 in this state and as 0 in the others, in place of
            its value.

        Returns
        -------
        Handle
            For `Inference.belief`, and for ``parameters=``.
        """
        return self._add(Count.add(self._names, names, potential, weights, state))

    def _add(self, block: Block) -> Handle:
        self._blocks[handle := Handle(block.kind)] = block
        return handle
