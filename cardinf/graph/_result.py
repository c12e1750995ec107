"""The result of inference."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._display import Displayed, Table
from .._kernels.numerics.arrays import Floats, Integers
from .._runtime.floats import ignoring_float_errors
from .._runtime.lazy import lazy
from .._runtime.memory import require_memory
from ._display import MOST_LINES, cell_of, cell_of_case
from ._errors import IntractableError
from ._frames import axes_of, frame_by_state
from ._model.blocks.block import Handle
from ._model.blocks.unary import Binary, Categorical
from ._model.layout import Layout
from ._model.naming.names import require_order
from ._model.problem import Problem
from ._model.solution import Solution

if TYPE_CHECKING:
    from pandas import DataFrame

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
        marginal = self._values[..., number]
        return marginal.copy() if self._values.ndim > 1 else float(marginal)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._names.as_tuple()[: len(self)])

    def __len__(self) -> int:
        return self._layout.n_variables

    def __repr__(self) -> str:
        return repr(dict(self))


class Inference(Displayed):
    """What `FactorGraph.infer` found. Later changes to the graph do not affect it.

    If the evidence or the parameters had batch axes, those lead every array. A case that is
    impossible has a `log_partition` of -inf, and NaN for its probabilities and beliefs.

    Attributes
    ----------
    marginals : mapping
        By name: P(variable = 1) for a binary variable, and the probability of each state for a
        categorical one.
    exact : bool
        Whether every result is exact up to rounding.
    converged : bool
        Whether any belief propagation settled, in every row. That does not make it accurate.
    n_iter : int
        The most sweeps of propagation that a row took; 1 if there was none.
    residual : float
        The largest change of a message in its last sweep, before damping; 0 if there was none.
    """

    def __init__(
        self, solution: Solution, solve: Callable[[Problem], Solution], atol: float | None
    ) -> None:
        """Without `atol` the result has been refused already, and refuses nothing more."""
        self._solution, self._solve, self._atol = solution, solve, atol
        self._layout, self._beliefs = layout, beliefs = solution.problem.layout, solution.beliefs
        self._shape = shape = solution.problem.shape
        self._require_no(beliefs.doubts)
        self._of_logits = beliefs.logits.reshape(*shape, beliefs.logits.shape[1])
        self.exact = beliefs.is_exact
        self.converged, self.n_iter, self.residual = beliefs.progress
        self.marginals: Mapping[Hashable, Any] = _Marginals(layout, self._of_logits)

    @lazy
    @ignoring_float_errors
    def log_partition(self) -> Any:
        """log Z, over the states that agree with the evidence, with their logits and likelihoods.

        An estimate may need more work than the probabilities did. That is done when it is first
        read, and can raise `IntractableError`. Under "approximate" it is the Bethe estimate.
        """
        return self._shaped(self._log_partition[0] + self._solution.offsets)

    @lazy
    @ignoring_float_errors
    def log_partition_stderr(self) -> Any:
        """The standard error of `log_partition`: 0 if it is exact, and NaN if it is unchecked."""
        return self._shaped(self._log_partition[1])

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
        return self._by_state(self._beliefs.logits, lambda on: 1 - on)

    @lazy
    def stderr(self) -> Floats:
        """The standard errors of `probabilities`: 0 where exact, and NaN if they are unchecked."""
        errors = self._by_state(self._beliefs.stderr, lambda on: on)
        return errors if self._beliefs.is_checked else errors + np.nan

    def _by_state(self, numbers: Floats, of_off: Callable[[Floats], Floats]) -> Floats:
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
            belief = numbers[:, place.start : place.start + block.parameters.size]
            own = out[:, block.members.flat[0] :][:, : block.members.size]
            if isinstance(block, Binary):
                own[..., 0], own[..., 1] = of_off(belief), belief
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
            factors that share it; and for a count factor, that of each total, from 0 or any below.
        """
        block = self._layout.block_of(handle, ", and call infer() again after adding factors")
        belief = block.belief(self._beliefs, self._layout.places[handle])
        belief[list(self._beliefs.infeasible)] = np.nan
        return belief.reshape(self._shape + block.shape)

    @lazy
    @ignoring_float_errors
    def entropy(self) -> Any:
        """The entropy of the distribution given the evidence, in nats.

        An estimate is within 8·atol, plus atol of its size. Under "approximate" it is Bethe's.
        """
        entropy, atol = self._solution.entropy(), self._atol or math.inf
        margins = 3 * np.sqrt(self._log_partition[1] ** 2 + self._beliefs.score_variances)
        if (margins > atol * (8 + entropy)).any():
            self._require_no(
                [f"could estimate the entropy only to within {margins.max():.2g}; lower atol"]
            )
        return self._shaped(entropy)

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
        return self._joint(problem, own).reshape((*self._shape, *shape))

    def _joint(self, problem: Problem, variables: Integers) -> Floats:
        """The joint law by the chain rule, with the states so far as a batch of evidence."""
        law = np.where(self._beliefs.log_partition > -np.inf, 1.0, np.nan)
        step = 1 + _ENTRIES_AT_ONCE // max(1, sum(x[0].size for x in problem.parameters))
        for n, v in enumerate(variables):
            if not n:
                law = self._chances(self._beliefs.logits, v).copy()
                continue
            places = np.argwhere(law > 0)
            law = np.repeat(law[..., None], self._layout.states.sizes[v], axis=-1)
            for start in range(0, len(places), step):
                own = places[start : start + step]
                given = problem.take(own[:, 0]).given(variables[:n], own[:, 1:])
                beliefs = self._solve(given).beliefs
                self._require_no(beliefs.doubts)
                law[*own.T] *= self._chances(beliefs.logits, v)
        return law

    def to_frame(self) -> "DataFrame":
        """A pandas table with a row for each variable and state, in each case of a batch.

        Returns
        -------
        pandas.DataFrame
            Its columns are ``case`` if there is a batch, ``variable``, ``state``, ``probability``
            and, unless the result is exact, ``stderr``. Names and labels are as they were given.
        """
        columns = {"probability": self.probabilities} | (
            {} if self.exact else {"stderr": self.stderr}
        )
        axes = axes_of(self._shape, self._solution.problem.cases)
        return frame_by_state(self._layout.names, self._layout.states.sizes, axes, **columns)

    def _chances(self, logits: Floats, v: int) -> Floats:
        if (slot := self._layout.slots[v]) < 0:
            return np.stack([1 - logits[:, v], logits[:, v]], axis=1)
        return logits[:, slot : slot + self._layout.states.sizes[v]]

    @property
    def _log_partition(self) -> tuple[Floats, Floats]:
        log_z, stderr, doubts = self._solution.log_partition
        self._require_no(doubts)
        return log_z, stderr

    def _require_no(self, doubts: list[str]) -> None:
        if doubts and self._atol is not None:
            raise IntractableError(doubts[0], Inference(self._solution, self._solve, None))

    def _shaped(self, rows: Floats) -> Any:
        return rows.reshape(self._shape) if self._shape else float(rows[0])

    def _table(self) -> Table:
        names, sizes = self._layout.names, self._layout.states.sizes
        axes = axes_of(self._shape, self._solution.problem.cases)

        def lines() -> Iterator[tuple[str, ...]]:
            yield *["case"] * bool(axes), "variable", "state", "probability"
            for row, index in enumerate(np.ndindex(self._shape)):
                for v in range(sizes.size):
                    keys = *cell_of_case(axes, index), cell_of(names.as_tuple()[v])
                    (chances,) = self._chances(self._beliefs.logits[row : row + 1], v)
                    for label, chance in zip(names.domain_of(v).keys()[0], chances, strict=True):
                        yield *keys, cell_of(label), f"{chance:.4g}"

        shown = list(itertools.islice(lines(), 1 + MOST_LINES))
        n_more = math.prod(self._shape) * int(sizes.sum()) + 1 - len(shown)
        return Table(shown, ">".rjust(len(shown[0]), "<"), n_more, self._summary())

    def _summary(self) -> str:
        """The last line of the table. It omits an estimated log Z, which may be slow or refused."""
        beliefs, size = self._beliefs, f"{self._layout.n_variables:,} variables"
        if self._shape:
            size += f" in {math.prod(self._shape):,} cases"
            size += f", {len(beliefs.infeasible):,} of them impossible" * bool(beliefs.infeasible)
        if beliefs.is_checked and not self.exact:
            check = " that failed the check" * bool(beliefs.doubts)
            return (
                f"{size}; estimated, with standard errors up to {beliefs.stderr.max():.2g}{check}"
            )
        ending = "converged" if self.converged else "did not converge"
        how = "exact" if self.exact else f"unchecked, and {ending} in {self.n_iter:,} sweeps"
        return f"{size}; {how}" + ("" if self._shape else f"; log Z = {self.log_partition:.6g}")
