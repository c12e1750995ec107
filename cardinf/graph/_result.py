"""The result of inference."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._kernels.numerics.arrays import Floats, Integers
from .._runtime.floats import ignoring_float_errors
from .._runtime.lazy import lazy
from .._runtime.memory import require_memory
from ._model.block import Handle
from ._model.layout import Layout
from ._model.names import require_order
from ._model.problem import Problem
from ._model.solution import Solution
from ._model.unary import Binary, Categorical

_ENTRIES_AT_ONCE = 1 << 22


class _Marginals(Mapping[Hashable, Any]):
    """A view by name, which costs nothing until it is used."""

    def __init__(self, layout: Layout, values: Floats) -> None:
        self._layout, self._names, self._values = layout, layout.names, values

    def __getitem__(self, name: Hashable) -> Any:
        number = self._names.as_dict()[name]
        if number >= len(self):  # added since
            raise KeyError(name)
        if self._values.shape[-1] > len(self) and (slot := self._layout.slots[number]) >= 0:
            n_states = self._names.n_states(np.array(number))
            return self._values[..., slot : slot + n_states].copy()
        return (
            self._values[..., number].copy()
            if self._values.ndim > 1
            else float(self._values[number])
        )

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._names.as_tuple()[: len(self)])

    def __len__(self) -> int:
        return self._layout.n_variables

    def __repr__(self) -> str:
        return repr(dict(self))


class Inference:
    """What `FactorGraph.infer` found. Later changes to the graph do not affect it.

    If the evidence or the parameters had batch axes, those lead every array.

    Attributes
    ----------
    marginals : mapping
        By name: P(variable = 1) for a binary variable, and the probability of each state for a
        categorical one.
    log_partition : float or ndarray
        log Z, over the states that agree with the evidence, the observed variables' logits
        included. Unless `exact`, it is the Bethe estimate.
    exact : bool
        Whether every result is exact up to rounding.
    converged : bool
        Whether the messages settled, in every row. That does not make approximate results accurate.
    n_iter : int
        The most sweeps that a row took; 1 if `exact`.
    residual : float
        The largest change of a message in the last sweep, before damping; 0 if `exact`.
    """

    def __init__(self, solution: Solution, solve: Callable[[Problem], Solution]) -> None:
        (problem, beliefs, _), self._solution, self._solve = solution, solution, solve
        self._layout, self._beliefs, self._shape = layout, _, shape = (
            problem.layout,
            beliefs,
            problem.shape,
        )
        self._of_logits = beliefs.logits.reshape(*shape, beliefs.logits.shape[1])
        log_z = beliefs.log_partition
        self.log_partition: Any = log_z.reshape(shape) if shape else float(log_z[0])
        self.exact = beliefs.is_exact
        self.converged, self.n_iter, self.residual = beliefs.progress
        self.marginals: Mapping[Hashable, Any] = _Marginals(layout, self._of_logits)

    @lazy
    def marginals_array(self) -> Floats:
        """P(variable = 1) in the order of `FactorGraph.variables`, if they are all binary."""
        if self._of_logits.shape[-1] > self._layout.n_variables:
            raise ValueError(
                "marginals_array holds one number for each variable, but some are categorical; "
                "use probabilities, which has a column for each state"
            )
        return self._of_logits.copy()

    @lazy
    def probabilities(self) -> Floats:
        """The probability of each state, as (..., variables, most states), padded with zeros."""
        blocks = [
            (block, self._layout.places[handle])
            for handle, block in self._layout.blocks.items()
            if isinstance(block, Binary | Categorical) and block.members.size
        ]
        width = max((block.parameters.size // block.members.size for block, _ in blocks), default=2)
        width = max(width, 2 * any(isinstance(block, Binary) for block, _ in blocks))
        shape = len(self._beliefs.logits), self._layout.n_variables, width
        require_memory(8 * shape[0] * shape[1] * width, "probabilities", "use marginals instead")
        out = np.zeros(shape)
        for block, place in blocks:
            belief, first = block.belief(self._beliefs, place), block.members.flat[0]
            own = out[:, first : first + block.members.size]
            if isinstance(block, Binary):
                own[..., 0], own[..., 1] = 1 - belief, belief
            else:
                own[..., : block.shape[-1]] = belief.reshape(*own.shape[:2], block.shape[-1])
        return out.reshape(*self._shape, *shape[1:])

    @ignoring_float_errors
    def belief(self, handle: Handle) -> Floats:
        """The gradient of `log_partition` in the parameters of one `add_*` call.

        Parameters
        ----------
        handle : Handle
            What the call returned.

        Returns
        -------
        ndarray
            A new array of the parameters' shape. For variables it holds their marginals; for
            edges, P(both ends are on); for tables, the probability of each entry, summed over the
            factors that share it; and for a count factor, that of each total from 0 up.
        """
        block = self._layout.block_of(handle, ", and call infer() again after adding factors")
        belief = block.belief(self._beliefs, self._layout.places[handle])
        return belief.reshape(self._shape + block.shape)

    @lazy
    @ignoring_float_errors
    def entropy(self) -> Any:
        """Of the distribution given the evidence, in nats. Unless `exact`, the Bethe estimate."""
        return self._solution.entropy().reshape(self._shape)[()]

    @ignoring_float_errors
    def joint(self, names: Iterable[Hashable]) -> Floats:
        """The joint law of a few variables, which need not share a factor.

        It solves the graph again for each joint state of all but the last of them.

        Parameters
        ----------
        names : iterable of hashable

        Returns
        -------
        ndarray
            An axis over the states of each variable, in the order given.
        """
        require_order(names)
        own, problem = self._layout.names.scope(names), self._solution.problem
        if (added := own[own >= self._layout.n_variables]).size:
            raise ValueError(
                f"{self._layout.names.name_of(added[0])} is newer than this result; infer again"
            )
        shape = self._layout.states.sizes[own].tolist()
        require_memory(
            8 * problem.n_rows * math.prod(shape), "the joint law", "ask about fewer variables"
        )
        out = np.ones((problem.n_rows, *shape))
        for row in range(problem.n_rows if own.size else 0):
            out[row] = self._joint(problem.only(row), own, self._beliefs.logits[row : row + 1])
        return out.reshape((*self._shape, *shape))

    def _joint(self, problem: Problem, variables: Integers, first: Floats) -> Floats:
        """By the chain rule, with the states so far as a batch of evidence."""
        law, step = (
            self._chances(first, variables[0])[0],
            1 + _ENTRIES_AT_ONCE // sum(x.size for x in problem.parameters),
        )
        for n, v in enumerate(variables[1:], 1):
            states, following = (
                np.argwhere(law > 0),
                np.zeros((*law.shape, self._layout.states.sizes[v])),
            )
            for given in np.split(states, range(step, len(states), step)):
                logits = self._solve(problem.given(variables[:n], given)).beliefs.logits
                following[*given.T] = law[*given.T][:, None] * self._chances(logits, v)
            law = following
        return np.asarray(law)

    def _chances(self, logits: Floats, v: int) -> Floats:
        if (slot := self._layout.slots[v]) < 0:
            return np.stack([1 - logits[:, v], logits[:, v]], axis=1)
        return logits[:, slot : slot + self._layout.states.sizes[v]]

    def __repr__(self) -> str:
        return (
            f"<Inference over {len(self.marginals)} variables: log_partition={self.log_partition}, "
            f"exact={self.exact}, converged={self.converged}, n_iter={self.n_iter}>"
        )
