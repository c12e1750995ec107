"""Asking a graph: each query is checked, and handed to the planner."""

import functools
import math
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .. import _checks
from .._distribution import RngLike
from .._kernels.numerics.random import key_from
from .._runtime.floats import ignoring_float_errors
from ._builder import Builder
from ._errors import ConvergenceWarning, IntractableError
from ._model.beliefs import Decoding, Progress, Ranking
from ._model.blocks.block import Block, Handle
from ._model.layout import Layout
from ._model.naming.evidence import EvidenceLike
from ._model.naming.names import require_order
from ._model.problem import Problem
from ._modes import Modes
from ._options import (
    MODE_STOPPING,
    Method,
    Options,
    check_count,
    check_method,
    check_positive,
    check_stopping,
)
from ._planner import Planner, require_feasible
from ._printed_plan import Plan
from ._result import Inference


class Queries(Builder):
    """The part of `FactorGraph` that answers questions."""

    _cached_planner: Planner | None = None

    @ignoring_float_errors
    def infer(
        self,
        evidence: EvidenceLike = None,
        *,
        likelihoods: Mapping[Any, Any] | None = None,
        parameters: Mapping[Handle, Any] | None = None,
        method: Method = "auto",
        atol: float = 0.05,
        effort: float = 1.0,
        rng: RngLike = None,
        max_iter: int = 1000,
        tol: float = 1e-6,
        damping: float | None = None,
    ) -> Inference:
        """Marginals, log Z and the factors' beliefs.

        Parameters
        ----------
        evidence : mapping from names to values, or data frame, optional
            0 or 1 for a binary variable, and a state's value or label for a categorical one. A set
            means one of those states. None, NaN and a masked entry mean unobserved. Arrays of
            these give a batch of cases, and so do the rows of a pandas, polars or Arrow table.
        likelihoods : mapping from names to weights, optional
            Soft evidence: a weight from 0 up for each state, which multiplies its probability.
            Axes in front give a batch of cases.
        parameters : mapping from handles to values, optional
            Logits, weights, tables or potentials that replace those of an `add_*` call for this
            query. Axes in front of those of the handle's belief give a batch. All batch axes
            broadcast, and lead every result.
        method : {"auto", "exact", "approximate"}
            "auto" is exact if each component takes up to about ten seconds and 2 GB. A wider one
            gets a Monte Carlo estimate that has passed a check, or else raises. "exact" takes as
            long as it needs. "approximate" is belief propagation, which is quick and unchecked.
        atol : float
            An estimate has every probability within this of the truth, and log Z within four times
            as much, with about 99% confidence.
        effort : float
            Scales the work that "auto" and searches may spend. It counts operations, not time.
        rng : numpy.random.Generator, seed or None
            Seeds an estimate. By default the seed is fixed, so a call repeats itself.
        max_iter : int
            The most sweeps of belief propagation. Past it, a `ConvergenceWarning` is issued.
        tol : float
            They stop when no message would move by more than this, in log-odds.
        damping : float in [0, 1), optional
            The share of each old message that is kept. By default the steps adapt.

        Returns
        -------
        Inference

        Raises
        ------
        InfeasibleError
            If no state is allowed. Under "approximate" that can go unnoticed. In a batch of cases,
            an impossible one raises nothing: its log Z is -inf, and its probabilities are NaN.
        SearchError
            If an estimate found no allowed state, though one may exist.
        IntractableError
            If the answer is out of the method's reach. It carries the best `estimate`.
        """
        options = _options(atol, effort, stopping=check_stopping(max_iter, tol, damping))
        if rng is not None:
            options = options._replace(seed=int(key_from(_checks.check_rng(rng))))
        planner = self._planner
        problem = Problem(planner.layout, evidence, parameters, likelihoods)
        solve = functools.partial(planner.infer, method=check_method(method), options=options)
        solution = solve(problem)
        if not problem.has_cases:
            require_feasible(problem, solution.beliefs.infeasible)
        warn_unless_converged(solution.beliefs.progress, "the marginals and log Z may be far off")
        return Inference(solution, solve, options.atol)

    @ignoring_float_errors
    def mode(
        self,
        evidence: EvidenceLike = None,
        *,
        likelihoods: Mapping[Any, Any] | None = None,
        parameters: Mapping[Handle, Any] | None = None,
        method: Method = "auto",
        effort: float = 1.0,
        max_iter: int = 500,
        tol: float = 1e-4,
        damping: float | None = None,
        dtype: DTypeLike | None = None,
    ) -> NDArray[Any]:
        """A most probable state, as a value for each of `variables`.

        It is proved best. Under ``method="approximate"`` it is the best that a search finds, and
        keeps the hard constraints; `modes` also tells how far it may fall short.

        Parameters
        ----------
        evidence, likelihoods, parameters, method, effort, max_iter, tol, damping
            As for `infer`.
        dtype : dtype, optional
            Of the result; int64 by default.

        Returns
        -------
        ndarray of shape (..., n_variables)

        Raises
        ------
        InfeasibleError
            If it is proved that no state is allowed.
        SearchError
            If none was found, though one may exist.
        IntractableError
            If the answer is out of the method's reach.
        """
        stopping, planner = check_stopping(max_iter, tol, damping), self._planner
        dtype = self._check_dtype(dtype)
        problem = Problem(planner.layout, evidence, parameters, likelihoods)
        options = _options(effort=effort, stopping=stopping, needs_bound=False)
        found = planner.decode(problem, check_method(method), options, 1, dtype.itemsize)
        if found.doubts and method != "approximate":
            raise IntractableError(found.doubts[0], self._modes_of(problem, found))
        warn_unless_converged(found.progress, "the state is allowed, but a better one may exist")
        states = self._names.values_of(found.states[:, :, 0], dtype)
        return states.reshape(*problem.shape, planner.layout.n_variables)

    @ignoring_float_errors
    def modes(
        self,
        k: SupportsIndex = 1,
        evidence: EvidenceLike = None,
        *,
        over: Iterable[Hashable] | None = None,
        likelihoods: Mapping[Any, Any] | None = None,
        parameters: Mapping[Handle, Any] | None = None,
        method: Method = "auto",
        effort: float = 1.0,
    ) -> Modes:
        """The k most probable states, of all the variables or of some.

        Parameters
        ----------
        k : int
            How many.
        evidence
            As for `infer`.
        over : iterable of hashable, optional
            The variables to give states for, with the others summed out: marginal MAP. That can
            cost far more than the mode, since the sums join all the variables that they touch.
        likelihoods, parameters
            As for `infer`.
        method : {"auto", "exact", "approximate"}
            As for `mode`. With `over` there is no search, so a wide component raises.
        effort
            As for `infer`.

        Returns
        -------
        Modes

        Raises
        ------
        InfeasibleError, SearchError, IntractableError
            As for `mode`.
        """
        k, method, planner = check_count(k, "k"), check_method(method), self._planner
        options = _options(effort=effort, stopping=MODE_STOPPING)
        problem = Problem(planner.layout, evidence, parameters, likelihoods)
        require_order(over)
        if k == 1 and over is None:
            found = planner.decode(problem, method, options, 1, 8)
            modes, doubts = self._modes_of(problem, found), found.doubts
        else:
            own = None if over is None else self._names.scope(over)
            rankings = planner.rank(problem, method, options.effort, k, own)
            own = np.arange(planner.layout.n_variables) if own is None else own
            modes = Modes(problem, rankings, own)
            doubts = [doubt for ranking in rankings for doubt in ranking.doubts]
        if doubts and method != "approximate":
            raise IntractableError(doubts[0], modes)
        return modes

    @ignoring_float_errors
    def sample(
        self,
        shape: SupportsIndex | Iterable[SupportsIndex] = (),
        evidence: EvidenceLike = None,
        *,
        likelihoods: Mapping[Any, Any] | None = None,
        parameters: Mapping[Handle, Any] | None = None,
        method: Method = "auto",
        atol: float = 0.05,
        effort: float = 1.0,
        rng: RngLike = None,
        sweeps: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> NDArray[Any]:
        """Draw states of shape ``shape + batch axes + (len(variables),)``.

        Draws are exact and independent wherever `infer` is exact. On a wider component they are
        nearly independent, keep the hard constraints, and come from a sampler that has passed a
        check. Under ``method="approximate"`` the check is rough, and only warns.

        Parameters
        ----------
        shape : int or tuple of int
            How many draws.
        evidence, likelihoods, parameters, method, atol, effort
            As for `infer`.
        rng : numpy.random.Generator, seed or None
        sweeps : int, optional
            Between the draws, if Markov chains make them; a sweep visits every variable. By default
            there are enough to make successive draws nearly independent.
        dtype : dtype, optional
            Of the result; int64 by default.

        Returns
        -------
        ndarray of shape ``shape + (..., n_variables)``

        Raises
        ------
        InfeasibleError, SearchError, IntractableError
            As for `mode`.
        """
        shape, dtype, planner = _checks.check_shape(shape), self._check_dtype(dtype), self._planner
        sweeps = None if sweeps is None else check_count(sweeps, "sweeps")
        options = _options(atol, effort, rng=_checks.check_rng(rng), sweeps=sweeps)
        problem = Problem(planner.layout, evidence, parameters, likelihoods)
        n_draws = math.prod(shape)
        found = planner.decode(problem, check_method(method), options, n_draws, dtype.itemsize)
        draws = self._names.values_of(found.states.transpose(2, 0, 1), dtype)
        draws = draws.reshape(*shape, *problem.shape, planner.layout.n_variables)
        if found.doubts and method != "approximate":
            raise IntractableError(found.doubts[0], draws)
        if found.doubts:
            warnings.warn(
                "the samplers did not mix, so the draws may not follow the distribution; raise "
                "effort, or weaken the couplings",
                ConvergenceWarning,
                stacklevel=3,
            )
        return draws

    @ignoring_float_errors
    def plan(
        self,
        evidence: EvidenceLike = None,
        *,
        likelihoods: Mapping[Any, Any] | None = None,
        parameters: Mapping[Handle, Any] | None = None,
        effort: float = 1.0,
    ) -> Plan:
        """What `infer` would do by default: each component's method, width, work and memory.

        Parameters
        ----------
        evidence, likelihoods, parameters, effort
            As for `infer`.

        Returns
        -------
        Plan
            It prints as a table.
        """
        problem = Problem(self._planner.layout, evidence, parameters, likelihoods)
        return Plan(self._names, self._planner.stages(problem, check_positive(effort, "effort")))

    @ignoring_float_errors
    def is_exact(
        self,
        evidence: EvidenceLike = None,
        *,
        likelihoods: Mapping[Any, Any] | None = None,
        parameters: Mapping[Handle, Any] | None = None,
        effort: float = 1.0,
    ) -> bool:
        """Whether `infer` would be exact by default, and need no estimate.

        This plans the work. It runs only the components with a large count, since their cost
        depends on whether the linear method passes its own check.

        Parameters
        ----------
        evidence, likelihoods, parameters, effort
            As for `infer`.

        Returns
        -------
        bool
        """
        problem = Problem(self._planner.layout, evidence, parameters, likelihoods)
        return self._planner.is_exact(problem, check_positive(effort, "effort"))

    @ignoring_float_errors
    def log_score(
        self,
        states: ArrayLike,
        *,
        likelihoods: Mapping[Any, Any] | None = None,
        parameters: Mapping[Handle, Any] | None = None,
    ) -> Any:
        """log p + log Z: the sum of the logits and the factors, or -inf for a forbidden state.

        Parameters
        ----------
        states : array_like of shape (..., len(variables))
            Their values, as `mode` and `sample` give them, or their labels.
        likelihoods, parameters
            As for `infer`. Their batch axes broadcast with those of `states`.

        Returns
        -------
        float, or ndarray of shape (...)
        """
        problem = Problem(self._planner.layout, None, parameters, likelihoods)
        return problem.log_score(self._names.states_of(states))[()]

    def __getstate__(self) -> dict[str, Any]:
        # Even a shallow copy must not share what `add_*` changes.
        return {
            "_names": self._names.copy(),
            "_blocks": dict(self._blocks),
            "_cached_planner": None,
        }

    def _add(self, block: Block) -> Handle:
        self._cached_planner = None
        return super()._add(block)

    @property
    def _planner(self) -> Planner:
        if self._cached_planner is None:
            self._cached_planner = Planner(Layout(self._names, self._blocks))
        return self._cached_planner

    def _modes_of(self, problem: Problem, found: Decoding) -> Modes:
        states, own = found.states[:, :, 0].astype(np.int32), np.arange(problem.layout.n_variables)
        scores = problem.log_score(states.reshape(*problem.shape, own.size)).reshape(-1, 1)
        rows = zip(scores, states[:, None], found.gaps, strict=True)
        rankings = [Ranking(own, *row, tuple(found.doubts[:1])) for row in rows]
        return Modes(problem, rankings, own)

    def _check_dtype(self, dtype: DTypeLike | None) -> np.dtype[Any]:
        checked = _checks.check_state_dtype(dtype, np.int64)
        self._names.require_dtype_holds_values(checked)
        return checked


def _options(atol: Any = 1.0, effort: Any = 1.0, **checked: Any) -> Options:
    return Options(
        atol=check_positive(atol, "atol"), effort=check_positive(effort, "effort"), **checked
    )


def warn_unless_converged(progress: Progress, consequence: str) -> None:
    """Warn if belief propagation did not converge, at the line that called the query."""
    if not progress.converged:
        warnings.warn(
            f"belief propagation did not converge in {progress.n_iter} iterations (a message still "
            f"moves by {progress.residual:.2g}), so {consequence}; raise max_iter or damping, "
            f"and check that the hard constraints can all hold",
            ConvergenceWarning,
            stacklevel=4,
        )
