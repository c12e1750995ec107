"""The questions that a fitted machine answers. Each checks its input and calls `_model`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from cardinf._runtime.floats import ignoring_float_errors

from ..._data.rows import Rows, interleaved_rows
from ..._linalg.arrays import Array, blocks, check_size
from ..._linalg.products import dense
from ..._model.annealing import Annealer
from ..._model.imputation import Imputer, encode
from ..._model.machine import Machine
from ..._model.partition import LogPartition, Method, Normaliser
from ..._model.scores import scorer
from ..._model.units import MultinomialUnits
from ..._training import diagnostics
from ..._training.cd import mean_length
from .. import checks
from ..checks import Seed, Steps, check_count, check_new_rows, check_steps, make_generator
from .learner import Learner

_N_HINTS = 100  # rows from each source, near which annealing looks for modes


class Queries(Learner):
    """The methods of `RBM` that leave it as it is."""

    def transform(self, X: Any, *, n_steps: Steps = "auto") -> Any:
        """The hidden marginals P(h_j = 1 | v), given the values that are not NaN.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            For Bernoulli units, values in [0, 1]. Since new rows overshoot a scaler's range, only
            those more than 10 outside it are refused here.
        n_steps : int or "auto", default="auto"
            For rows with gaps, as for `impute`. The same `X` always gives the same result.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            float32 for float32 data, and otherwise float64, as for every method here. For a Dask
            array, a lazy Dask array.
        """
        data = self._as_input(check_new_rows(self, X))
        return self._features(data, self._encoder(data, check_steps(n_steps, "n_steps")))

    def inverse_transform(self, H: Any) -> Any:
        """E[v | h], the mean of the visible units given the hidden ones.

        For multinomial units it is the chance of each word, and for mixed ones a table, as
        `impute` would fill it.

        Parameters
        ----------
        H : array-like of shape (n_samples, n_components)
            Hidden states or means, in [0, 1].

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        data = Rows.check(H, self, "H")
        if data.shape[1] != len(self.components_):
            raise ValueError(
                f"H has {data.shape[1]} columns; give one for each of the "
                f"{len(self.components_)} hidden units"
            )
        data = replace(data, prepare=checks.check_hidden_means)
        return self._as_table(data.map(self._machine_for(data).decode, self.components_.shape[1:]))

    @ignoring_float_errors
    def gibbs(
        self, v: Any, *, n_steps: int = 1, clamp: ArrayLike | None = None, random_state: Seed = None
    ) -> Any:
        """Run a Gibbs chain from each row, and return the visible states that it reaches.

        Parameters
        ----------
        v : array-like or sparse matrix of shape (n_samples, n_features) or (n_features,)
            The start. `binarize` is skipped if all of it is 0 or 1, so a result can be fed back.
        n_steps : int, default=1
            The number of sweeps, each drawing h and then v.
        clamp : bool array of shape (n_features,) or that of `v`, optional
            Visible units to hold fixed, for in-painting.
        random_state : int, RandomState or Generator, optional
            By default the draws continue a stream that the model's own seed began.

        Returns
        -------
        ndarray of the shape of `v`
        """
        if np.ndim(v) == 1:
            # A Series keeps its labels, to be compared with the features' names.
            row = v.to_frame().T if hasattr(v, "iat") else np.reshape(np.asanyarray(v), (1, -1))
            ends = self.gibbs(row, n_steps=n_steps, clamp=clamp, random_state=random_state)
            return ends.ravel() if isinstance(ends, np.ndarray) else ends
        data, n_steps = check_new_rows(self, v, "v"), check_count(n_steps, "n_steps", 0)
        shape = len(data), self.n_features_in_
        held = None if clamp is None else checks.check_clamp(clamp, v, shape)
        if self._threshold is not None and not data.is_binary():
            data = data.read_as(self._threshold)
        data = checks.in_range(data, self._visible).then(checks.refuse_gaps)
        machine, rng = self._machine_for(data), self._generator(random_state)
        states = np.empty(data.shape, data.dtype)
        for rows in blocks(len(data), machine.width):
            start, known = data[rows], None if held is None else held[rows]
            if known is not None and self._schema is not None:
                known = machine.visible.settled(start, known[:, self._schema.owners])
            states[rows] = machine.gibbs(start, n_steps, rng, known)
        return self._as_table(states)

    @ignoring_float_errors
    def sample(
        self,
        n_samples: int = 1,
        *,
        n_steps: Steps = "auto",
        n_words: int | None = None,
        random_state: Seed = None,
    ) -> Any:
        """Draw rows from the model, with each of its modes in its right share.

        The draws are exact if a layer can be listed, as for `log_partition`. Otherwise they are
        resampled from annealed chains, of which as many are effective as there are draws, up to
        2,500.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows to draw.
        n_steps : int or "auto", default="auto"
            The length of the chains. "auto" lengthens them until two runs agree, or else raises a
            ValueError. A number gives an unchecked answer.
        n_words : int, optional
            For multinomial units, the length of each document; by default the mean in training.
        random_state : int, RandomState or Generator, optional
            As for `gibbs`.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
            In the model's precision. Mixed units give the kind of table that `fit` was given.

        Warns
        -----
        ConvergenceWarning
            If the draws are plainly unlike the training data. For good ones, train with
            ``persistent=True``.
        """
        machine, annealer = self._sampler(n_words), self._annealer(n_steps, "n_steps", random_state)
        return self._checked_draws(partial(annealer.sample, machine), n_samples)

    @ignoring_float_errors
    def impute(self, X: Any, *, n_steps: Steps = "auto", random_state: Seed = None) -> Any:
        """Replace each NaN by its mean given the rest of its row.

        It is exact if the row's gaps have up to 2¹¹ states, or the hidden layer 2²⁰. Otherwise
        tempered chains estimate it. Train with ``persistent=True``, since this needs a model of the
        data's density. Given 32 rows or more, it warns if the model guesses their known values
        worse than the columns' means do.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            With NaN for what is missing. The other values come back as they are. Under
            `binarize`, the mean is the chance of passing the threshold.
        n_steps : int or "auto", default="auto"
            The Gibbs sweeps for each row. "auto" goes on until three standard errors are below
            0.05 for a chance, and a tenth of its column's standard deviation for a real value, or
            else raises a ValueError. A number gives an unchecked answer.
        random_state : int, RandomState or Generator, optional
            As for `gibbs`.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
            Mixed units give a table like `X`. A gap among labels or booleans gets the likeliest,
            and one among integers the nearest.

        Examples
        --------
        >>> from rbm import RBM
        >>> model = RBM.from_parameters([[12, 12]], [-12], [-6, -6])
        >>> model.impute([[1, np.nan], [np.nan, 0]]).round(2)
        array([[1., 1.],
               [0., 0.]])
        """
        machine, seen, n_sweeps = self._machine(), self._state.seen, check_steps(n_steps, "n_steps")
        if isinstance(machine.visible, MultinomialUnits):
            machine.visible.in_range(np.array([np.nan]))
        data = check_new_rows(self, X)
        read = checks.in_range(data.read_as(self._threshold), machine.visible)
        values = data.map(dense, data.shape[1:])
        variances = seen.variances if seen.variances.shape == data.shape[1:] else 0.0
        imputer = Imputer(machine, False, variances, n_sweeps, self._generator(random_state))
        gapped = np.flatnonzero(
            read.map(lambda block: np.isnan(dense(block)).sum(axis=1, dtype=float))
        )
        for part in (gapped[at] for at in blocks(len(gapped), machine.width)):
            values[part] = np.where(np.isnan(values[part]), imputer(read[part]), values[part])
        if len(gapped) >= diagnostics.JUDGED_ROWS and np.ndim(variances) and seen.n_rows:
            judged = read[gapped[:: 1 + len(gapped) // (4 * diagnostics.JUDGED_ROWS)]]
            diagnostics.check_imputation(imputer, judged, self._state)
        return values if self._schema is None else self._schema.decode(values, X)

    def free_energy(self, X: Any) -> Array:
        """F(v) for each row of `X`, where p(v) = exp(-F(v)) / Z.

        It is -a·v, or Σ (v - σ²a)² / 2σ² for Gaussian units, less log Σ_h exp(h·(b + Wv) + f(Σh)).
        For multinomial units b counts once for each word, and the log of the number of orders
        that the words can come in is subtracted too.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._read(X).map(self._machine(np.float64).free_energy)

    def score_samples(self, X: Any, *, n_terms: int | None = None) -> Array:
        """The log pseudo-likelihood of each row, Σ_i log p(v_i | the other visible units).

        It needs no log Z, and does not depend on the other rows. Gaussian units give densities.
        Multinomial units predict each word from the hidden means that the others give.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Values between 0 and 1 enter the free energy as they are.
        n_terms : int, optional
            Estimate the sum without bias from so many terms, which the row's own values pick. That
            is quicker, and serves for a mean over many rows. By default every term is summed.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        n_terms = None if n_terms is None else check_count(n_terms, "n_terms", 1)
        return self._read(X).map(scorer(self._machine(np.float64), n_terms))

    @ignoring_float_errors
    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`; higher is better.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : None
            Ignored.

        Returns
        -------
        float
        """
        return float(self.score_samples(X).mean(dtype=np.float64))

    @ignoring_float_errors
    def log_partition(
        self,
        *,
        method: Method = "auto",
        n_chains: int = 100,
        n_temperatures: Steps = "auto",
        n_words: int | None = None,
        random_state: Seed = None,
    ) -> LogPartition:
        """log Z, by enumeration or by annealed importance sampling (AIS).

        Parameters
        ----------
        method : {"auto", "exact", "ais"}, default="auto"
            "exact" lists the allowed states of one layer, and refuses if their number times all
            the units exceeds 2³⁵. "auto" is exact up to 2³⁰.
        n_chains : int, default=100
            The number of AIS runs.
        n_temperatures : int or "auto", default="auto"
            The steps in each. "auto" takes more until two runs agree and enough chains are
            effective, or else raises a ValueError. A number gives an unchecked answer.
        n_words : int, optional
            For multinomial units, which need it: the length of the documents that Z sums over.
        random_state : int, RandomState or Generator, optional
            As for `gibbs`.

        Returns
        -------
        LogPartition
            With `value`, `stderr`, `exact` and `ess`, the effective number of chains.

        Warns
        -----
        RuntimeWarning
            If a given `n_temperatures` leaves fewer than 10 chains effective. The value is then
            likely to be too low.
        """
        machine = self._machine_of_length(n_words)
        return self._normaliser(method, n_chains, n_temperatures, random_state, None).of(machine)

    @ignoring_float_errors
    def log_likelihood(
        self,
        X: Any,
        log_z: float | LogPartition | None = None,
        *,
        method: Method | Literal["reverse_ais"] = "auto",
        n_chains: int = 100,
        n_temperatures: Steps = "auto",
        random_state: Seed = None,
    ) -> Array:
        """log p(v) for each row, in nats; for multinomial units, given the row's length.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With Bernoulli visible units, only 0 and 1, unless `binarize` is set. With multinomial
            ones, whole numbers.
        log_z : float or result of `log_partition`, optional
            By default it is found by `method`, for each length of document.
        method : {"auto", "exact", "ais", "reverse_ais"}, default="auto"
            The first three are those of `log_partition`. AIS errs on the high side of the
            likelihood. "reverse_ais" also runs chains backwards, from the model's samples and from
            rows of `X`, and errs on the low side (Burda et al. 2015), so the two bracket the truth.
        n_chains, n_temperatures, random_state
            As for `log_partition`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        data, machine = self._read(X), self._machine()
        for chunk in replace(data, prepare=checks.refuse_gaps).chunks():
            machine.visible.check_states(chunk)
        if log_z is None:
            normaliser = self._normaliser(method, n_chains, n_temperatures, random_state, data)
            logs: Any = normaliser.of_lengths(machine, data.lengths(machine.visible))
        elif not (isinstance(log_z, Real | LogPartition) and np.isfinite(logs := float(log_z))):
            raise ValueError(f"log_z must be finite or come from log_partition(), not {log_z!r}")
        elif method != "auto" or np.ptp(data.lengths(machine.visible)):
            raise ValueError(
                "log_z leaves nothing for a method to do, and fits documents of one length only; "
                "leave it out"
            )
        wide = replace(data, dtype=np.float64)
        result: Array = -wide.map(machine.astype(np.float64).free_energy) - logs
        return result.astype(data.dtype)

    def _read(self, X: Any) -> Rows:
        """Rows without gaps."""
        data = check_new_rows(self, X).read_as(self._threshold)
        return checks.in_range(data, self._visible).then(checks.refuse_gaps)

    def _as_table(self, rows: Array) -> Any:
        return rows if self._schema is None else self._schema.decode(rows)

    def _encoder(self, data: Rows, n_steps: int | None) -> Callable[[Any], Array]:
        """What gives the hidden means of these rows, with or without gaps."""
        return partial(encode, self._machine_for(data), n_steps)

    def _generator(self, random_state: Seed) -> np.random.Generator:
        return self._query_rng if random_state is None else make_generator(random_state)

    def _machine_of_length(self, n_words: int | None) -> Machine:
        machine = self._machine()
        if (n_words is None) == isinstance(machine.visible, MultinomialUnits):
            raise ValueError(
                "multinomial visible units, and no others, have a distribution for each length of "
                "document; pass n_words for them alone"
            )
        if n_words is None:
            return machine
        return machine._replace(visible=MultinomialUnits(float(check_count(n_words, "n_words", 0))))

    def _sampler(self, n_words: int | None) -> Machine:
        """The machine to draw from, whose documents are by default as long as in training."""
        is_counts, seen = isinstance(self._machine().visible, MultinomialUnits), self._state.seen
        if is_counts and n_words is None and seen.n_rows:
            n_words = math.ceil(mean_length(self._visible, seen))
        return self._machine_of_length(n_words)

    def _annealer(self, n_steps: Steps, name: str, random_state: Seed, *rows: Array) -> Annealer:
        """Its hints are these rows, the persistent chains, and draws about the data's means."""
        machine, state, rng = self._machine(), self._state, self._generator(random_state)
        if state.seen.n_rows:
            machine = self._sampler(None)
        hints = [np.empty((0, len(machine.parameters.weights))), *rows]
        if machine.parameters.weights.shape == state.velocity.weights.shape:  # unless it was pruned
            if state.seen.n_rows:
                bias = machine.visible.bias_for(state.seen.means, state.seen.n_rows)
                hints.append(machine.visible.sample(np.tile(bias, (_N_HINTS, 1)), rng))
            if state.chains is not None:
                hints.append(machine.sample_visible(state.chains[: 2 * _N_HINTS], rng))
        options = rng, bool(self.verbose), np.concatenate(hints)
        return Annealer(check_steps(n_steps, name), name, *options)

    def _checked_draws(self, draw: Callable[[int], Array], n_samples: int) -> Any:
        """So many draws of the visible units. A few more may be made, to tell if they are sound."""
        shape = check_count(n_samples, "n_samples", 0), self.components_.shape[1]
        check_size("the sample", shape, "draw fewer at a time")
        if not n_samples:
            return self._as_table(np.empty(shape, self.components_.dtype))
        if not (self.n_iter_ and self._state.seen.n_rows):
            return self._as_table(draw(n_samples))
        draws = draw(max(n_samples, diagnostics.JUDGED_ROWS))
        diagnostics.check_draws(draws, self._visible, self._state)
        return self._as_table(draws[:n_samples])

    def _normaliser(
        self,
        method: str,
        n_chains: int,
        n_temperatures: Steps,
        random_state: Seed,
        data: Rows | None,
    ) -> Normaliser:
        methods = get_args(Method) + ("reverse_ais",) * (data is not None)
        if method not in methods:
            raise ValueError(f"method must be one of {methods}, not {method!r}")
        n_chains = check_count(n_chains, "n_chains", 2)
        check_size("the chains", (n_chains, max(self.components_.shape)), "lower n_chains")
        rows: Array = np.empty((0, self.components_.shape[1]))
        if data is not None:
            rows = data[np.sort(interleaved_rows(len(data), 0, min(n_chains, len(data))))]
        annealer = self._annealer(n_temperatures, "n_temperatures", random_state, rows[:_N_HINTS])
        return Normaliser(method, n_chains, annealer, rows)
