"""The default method against the chain on very many rows, and both against the oracles on some."""

import collections
import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import cardinf as ci
from tests.checks import fallbacks
from tests.oracle import Enumeration, Recursion
from tests.stress.cases import BANDS, draw_case

# As source, so that a failure can print what was run.
QUERIES = {
    "marginals": "d.marginals()",
    "logit_gradient": "d.marginals_vjp(case.cotangent)",
    "potential_gradient": "d.marginals_vjp(case.cotangent, wrt='potential')",
    "log_partition": "d.log_partition()",
    "messages": "d.messages()",
    "log_marginals": "d.log_marginals()",
    "entropy": "d.entropy()",
    "count_log_pmf": "d.count_log_pmf()",
    "count_log_prob": "d.count_log_prob(case.event)",
    "log_prob": "d.log_prob(case.state)",
    "sample": "d.sample(case.n_draws, rng={key})",
}
PROBABILITIES = {"marginals", "logit_gradient", "potential_gradient"}
# A sum of n fair signs exceeds this many √n with probability below 1.4e-9 (Hoeffding).
MOST_DEVIATIONS = 6.5
ORACLE_INTERVAL, MOST_ENUMERATED, MOST_ORACLE_TERMS = 8, 6, 20_000
REPLAY = """\
{problem}: {case.logit_family} logits, {case.potential_family}, n = {case.n}
    import numpy as np; from tests.stress.cases import draw_case
    case = draw_case({seed}, {number}); d = case.distribution(np.{dtype}, {method!r})
    print({call}{index})"""


def shares_of_tolerance(query, got, want):
    """Each row's worst error, as a share of what docs/limits.md allows."""
    assert got.shape == want.shape
    if query in PROBABILITIES:
        allowed = 1e-5 if got.dtype == np.float32 else 1e-10
    else:
        allowed = (1e-5 if got.dtype == np.float32 else 1e-9) * np.maximum(1, np.abs(want))
    with np.errstate(over="ignore", invalid="ignore"):
        is_same_infinity = np.isinf(got) & (got == want.astype(got.dtype))
        shares = np.where(is_same_infinity, 0, np.abs(got - want) / allowed)
    if query == "marginals":
        shares[(got < 0) | (got > 1)] = np.inf
    return np.where(np.isnan(shares), np.inf, shares).reshape(len(got), -1).max(axis=1)


def oracle_answers(case):
    """Every query on one row, or none if no oracle can afford it."""
    table = ci.potential_table(case.potential, case.n)
    is_bounds = isinstance(case.event, ci.Bounds)
    event = ci.potential_table(case.event, case.n) == 0 if is_bounds else case.event
    if case.n <= MOST_ENUMERATED:
        exact = Enumeration(case.logits, table)
        gradients = exact.covariance() @ case.cotangent, exact.potential_gradient(case.cotangent)
        log_prob = exact.log_probs[(exact.states == case.state).all(axis=1)][0]
    elif np.isfinite(case.logits).all() and (
        case.n * (np.flatnonzero(table > -np.inf)[-1] + 1) <= MOST_ORACLE_TERMS
    ):
        exact = Recursion(case.logits, table)
        gradients, log_prob = exact.gradients(case.cotangent), exact.log_prob(case.state)
    else:
        return {}
    plain = "marginals", "log_partition", "messages", "log_marginals", "entropy", "count_log_pmf"
    return {query: getattr(exact, query)() for query in plain} | {
        "logit_gradient": gradients[0],
        "potential_gradient": gradients[1],
        "count_log_prob": exact.count_log_prob(event),
        "log_prob": log_prob,
    }


def statistics(states, marginals, log_probs):
    """Numbers that a wrong law would shift. Those of one statistic are independent."""
    centred, n = states - marginals, states.shape[-1]
    count = centred.sum(axis=-1)
    return {
        "log_prob": log_probs,
        "count": count,
        "spread of the count": np.abs(count),
        "likely units": (states * marginals).sum(axis=-1),
        "rare units on": (states * (marginals < 0.01)).sum(axis=-1),
        "rare units off": ((1 - states) * (marginals > 0.99)).sum(axis=-1),
        "position": (centred * np.arange(n)).sum(axis=-1),
        "first unit": states[..., 0],
        "last unit": states[..., -1],
        "neighbours": (centred[..., 1:] * centred[..., :-1]).sum(axis=-1),
        "a vector apart": (centred[..., 16:] * centred[..., :-16]).sum(axis=-1),
        "successive draws": (centred[1::2] * centred[:-1:2]).sum(axis=-1),
        "successive rows": (centred[:, 1::2] * centred[:, :-1:2]).sum(axis=-1),
    }


@dataclass
class Score:
    rows: int = 0
    fallen_back: int = 0
    against_chain: float = 0.0
    against_oracle: float = 0.0


class Run:
    """Checks batch after batch, and keeps the scores and the failures."""

    def __init__(self, seed, queries):
        self.seed, self.queries = seed, queries
        self.rows, self.oracle_rows = collections.Counter(), 0
        self.scores = collections.defaultdict(Score)
        self.signs = collections.defaultdict(lambda: np.zeros(2))  # their sum and their number
        self.failures = collections.defaultdict(list)

    def check(self, number):
        self.number, self.case = number, draw_case(self.seed, number)
        self.band = next(f"n ≤ {longest}" for _, longest in BANDS if self.case.n <= longest)
        self.rows[self.band] += len(self.case)
        self.row = number % len(self.case)  # which gets the closer look
        self.exact = oracle_answers(self.case[self.row]) if number % ORACLE_INTERVAL == 0 else {}
        self.oracle_rows += bool(self.exact)
        for query in self.queries:
            try:
                self.check_draws() if query == "sample" else self.check_values(query)
            except Exception as error:
                self.fail(repr(error), query, *self.last_asked)

    def call(self, query):
        return QUERIES[query].format(key=[self.seed, self.number, 1])

    def ask(self, query, dtype, method="auto", case=None):
        self.last_asked, case = (dtype, method), self.case if case is None else case
        return eval(self.call(query), {"d": case.distribution(dtype, method), "case": case})

    def ask_and_count(self, query, dtype):
        with fallbacks() as records:
            answer = self.ask(query, dtype)
        assert answer.dtype == dtype
        score = self.scores[query, dtype.__name__]
        score.rows += len(self.case)
        score.fallen_back += max((record.args[0] for record in records), default=0)
        return answer, score

    def check_values(self, query):
        want = self.ask(query, np.float64, "chain")
        self.check_against_oracle(query, want, "chain")
        for dtype in self.case.dtypes:
            got, score = self.ask_and_count(query, dtype)
            shares = shares_of_tolerance(query, got, want)
            score.against_chain = max(score.against_chain, shares.max())
            if shares.max() > 1:
                self.fail("off the chain", query, dtype, row=shares.argmax(), by=shares.max())
            self.check_against_oracle(query, got, "auto")
            if (
                self.ask(query, dtype, case=self.case[self.row]).tobytes()
                != got[self.row].tobytes()
            ):
                self.fail("differs from the row alone", query, dtype, row=self.row)

    def check_against_oracle(self, query, got, method):
        if not self.exact:
            return
        share = shares_of_tolerance(query, got[[self.row]], np.array([self.exact[query]]))[0]
        score = self.scores[query, got.dtype.name]
        score.against_oracle = max(score.against_oracle, share)
        if share > 1:
            self.fail("off the oracle", query, got.dtype, method, row=self.row, by=share)

    def check_draws(self):
        """Pair each draw with one of the chain's. If the laws agree, either is as often larger."""
        case, chain = self.case, self.case.distribution(np.float64, "chain")
        draws = [self.ask_and_count("sample", dtype)[0] for dtype in case.dtypes]
        states = np.array([*draws, chain.sample(case.n_draws, rng=[self.seed, self.number, 2])])
        marginals, log_probs = chain.marginals(), chain.log_prob(states)
        theirs = statistics(states[-1], marginals, log_probs[-1])
        for i, dtype in enumerate(case.dtypes):
            # All states this unlikely have less than e^-35 of the mass.
            if (least := log_probs[i].min(axis=0)).min() < -case.n * np.log(2) - 35:
                self.fail("a forbidden state", "sample", dtype, row=least.argmin())
            for name, ours in statistics(states[i], marginals, log_probs[i]).items():
                self.pool(np.sign(ours - theirs[name]), name, dtype)
            others = np.full(len(case), (self.row + 1) % len(case))
            others[self.row] = self.row
            again = self.ask("sample", dtype, case=case[others])
            if not np.array_equal(again[:, self.row], draws[i][:, self.row]):
                self.fail("depends on the other rows", "sample", dtype, row=self.row)

    def pool(self, signs, statistic, dtype):
        tally = signs.sum(), np.count_nonzero(signs)
        if deviations(*tally) > MOST_DEVIATIONS:
            self.fail(f"a wrong law of {statistic}", "sample", dtype, by=deviations(*tally))
        kind = "bounds" if isinstance(self.case.potential, ci.Bounds) else "tables"
        logits, potential = self.case.logit_family, self.case.potential_family
        for group in kind, f"{kind}, {logits} logits", potential:
            for band in "any n", self.band:
                self.signs[statistic, dtype.__name__, group, band] += tally

    def fail(self, problem, query, dtype, method="auto", row=None, by=None):
        dtype = np.dtype(dtype).name
        replay = REPLAY.format(
            problem=f"{query} in {dtype}, {problem}" + (f" ({by:.3g})" if by else ""),
            case=self.case,
            seed=self.seed,
            number=self.number,
            dtype=dtype,
            method=method,
            call=self.call(query),
            index="" if row is None else f"[:, {row}]" if query == "sample" else f"[{row}]",
        )
        self.failures[query, dtype, problem].append((self.case.n, replay))

    def pooled_deviations(self):
        return {pool: deviations(*tally) for pool, tally in self.signs.items()}

    def problems(self):
        """The shortest rows of each kind of failure, and each pool of draws with a wrong law."""
        for (query, dtype, problem), found in self.failures.items():
            yield f"== {len(found)} batches: {query} in {dtype}, {problem}"
            yield from (replay for _, replay in sorted(found)[:3])
        for pool, size in self.pooled_deviations().items():
            if size > MOST_DEVIATIONS:
                yield f"== a wrong law ({size:.1f} deviations) with --seed={self.seed}: {pool}"

    def summary(self):
        bands = ", ".join(f"{rows:,} with {band}" for band, rows in self.rows.most_common())
        yield f"{self.rows.total():,} rows ({bands}); {self.oracle_rows:,} also by an oracle"
        yield "The worst errors, as shares of their tolerances:"
        yield f"{'':28}{'rows':>10}{'chain':>10}{'oracle':>10}{'fell back':>11}"
        for (query, dtype), score in sorted(self.scores.items()):
            errors = f"{score.against_chain:10.2g}{score.against_oracle:10.2g}"
            yield (
                f"{query:20}{dtype:8}{score.rows:10,}{'' if query == 'sample' else errors:20}"
                f"{score.fallen_back / max(1, score.rows):11.3%}"
            )
        if pools := self.pooled_deviations():
            worst = max(pools, key=pools.get)
            yield f"The worst of {len(pools):,} pools of draws: {pools[worst]:.1f} σ, in {worst}"


def deviations(total, number):
    return abs(total) / np.sqrt(max(1, number))


def test_auto_matches_the_chain_and_the_oracles(pytestconfig, capsys):
    chosen = pytestconfig.getoption("queries")
    queries = chosen.split(",") if chosen else list(QUERIES)
    assert set(queries) <= set(QUERIES), f"--queries must be among {', '.join(QUERIES)}"
    run, numbers = Run(pytestconfig.getoption("seed"), queries), itertools.count()
    try:
        while run.rows.total() < pytestconfig.getoption("rows"):
            run.check(next(numbers))
    finally:  # so that a run cut short by Ctrl-C still reports
        with capsys.disabled():
            print("", *run.summary(), *run.problems(), sep="\n")
    if any(run.problems()):
        pytest.fail("some answers are wrong; the lines above replay them", pytrace=False)
