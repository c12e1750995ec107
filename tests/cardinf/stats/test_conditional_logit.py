"""`conditional_logit`, against enumeration, SciPy's odds ratio, and a linear program."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special, stats
from scipy.stats.contingency import odds_ratio

from cardinf.stats import conditional_logit
from tests.cardinf.stats.studies import enumerated, fit_frame, frame, profile, study


@pytest.mark.parametrize("seed", range(8))
def test_the_maximum_of_the_enumerated_likelihood(seed):
    y, X, groups = study(seed)
    offset = np.random.default_rng(seed).normal(0, [0, 1, 10, 100][seed % 4], len(y))
    fit = conditional_logit(y, X, groups, offset=offset)
    value, score, information = enumerated(fit.params, y, X, groups, offset)
    assert fit.converged
    assert_allclose(score, 0, atol=1e-9)
    assert_allclose(fit.llf, value, rtol=1e-10)
    assert_allclose(fit.cov_params(), np.linalg.inv(information), rtol=1e-5)
    assert_allclose(fit.pvalues, 2 * stats.norm.sf(abs(fit.params / fit.bse)), rtol=1e-9)
    assert_allclose(fit.conf_int(0.1).T, stats.norm(fit.params, fit.bse).interval(0.9))
    is_mixed = np.bincount(groups, y) % np.bincount(groups) > 0
    assert (fit.n_strata, fit.n_dropped_strata) == (is_mixed.sum(), (~is_mixed).sum())
    assert fit.nobs == is_mixed[groups].sum()


@pytest.mark.parametrize(
    "table", [[3, 2, 2, 93], [3, 497, 2, 498], [2000, 1, 1, 3000], [1, 1, 1, 9000]]
)
def test_one_table_gives_its_conditional_odds_ratio(table):
    y, x = np.repeat([1, 0, 1, 0], table), np.repeat([1, 1, 0, 0], table)
    want = np.log(odds_ratio(np.reshape(table, (2, 2))).statistic)
    for shift, scale in (0, 1), (1e9, 1), (0, -1e-30), (2e30, 1e30):
        fit = conditional_logit(y, x * scale + shift, 0 * y)
        assert_allclose(fit.params * scale, [want], rtol=1e-6)
    if table == [3, 2, 2, 93]:
        assert_allclose(want, 4.059762, rtol=2e-7)


@pytest.mark.parametrize("outlier", [1e3, 1e9, 1e15])
def test_a_case_with_an_extreme_value_only_removes_its_pair(outlier):
    y, X, groups = study(0)
    fit = conditional_logit([*y, 1, 0], [*X, [outlier, 0, 0], [0, 0, 0]], [*groups, -1, -1])
    assert fit.converged
    assert_allclose(fit.params, conditional_logit(y, X, groups).params, rtol=1e-7)


def test_a_large_stratum_pads_no_other():
    groups = np.minimum(np.arange(15_000) // 5, 2000)
    x, y = np.random.default_rng(0).normal(size=15_000), np.arange(15_000) % 5 == 0
    conditional_logit(y, x, groups)
    tracemalloc.start()
    conditional_logit(y, x, groups)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * len(y)


def test_labels_order_and_forms_change_nothing():
    y, X, groups = study(1)
    X = X.astype(np.float32)
    want, texts = conditional_logit(y, X, groups).params, [f"set {g}" for g in groups]
    mixed = [[g // 3, str(g // 3), (g // 3, 0)][g % 3] for g in groups.tolist()]
    for labels in texts, np.array(texts), pd.Categorical(texts), mixed, groups.astype("M8[D]"):
        assert_allclose(conditional_logit(y, X, labels).params, want, rtol=1e-12)
    for form in X.tolist(), sparse.csr_array(X), pd.DataFrame(X).astype("Float64"):
        assert_allclose(conditional_logit(y[:, None] * 1.0, form, groups).params, want, rtol=1e-12)
    assert_allclose(conditional_logit(y[::-1], X[::-1], groups[::-1]).params, want, rtol=1e-12)


def test_a_frame_labels_the_results():
    fit = pickle.loads(pickle.dumps(fit_frame(data := frame())))
    for part in fit.params, fit.bse, fit.pvalues, fit.conf_int(), fit.cov_params().T:
        assert list(part.index) == ["age", "smokes"]
    [line] = (line for line in fit.summary().splitlines() if line.startswith("age"))
    want = [column["age"] for column in (fit.params, fit.bse, fit.tvalues, fit.pvalues)]
    assert_allclose([float(x) for x in line.split()[1:]], [*want, *fit.conf_int().loc["age"]], 1e-3)
    assert list(conditional_logit(data.y, data.age, data.set).params.index) == ["age"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (1, "'extra' is constant within"),
        ("Leeds", "'extra' is constant within"),
        (lambda d: np.sqrt(d.set), "'extra' is constant within"),
        (lambda d: (d.set * 0.1 + d.age) - d.age, "'extra' is constant within"),
        (lambda d: 1e6 * d.age + d.set, "'extra' is collinear with 'age' within"),
        (lambda d: ~d.smokes - d.age, "'extra' is collinear with 'age', 'smokes' within"),
    ],
)
def test_a_column_without_information_is_named(extra, message):
    with pytest.warns(UserWarning, match=message) as caught:
        fit = fit_frame(frame(extra=extra, last=lambda d: d.age**2))
    assert [warning.filename for warning in caught] == [fit_frame.__code__.co_filename]
    want = fit_frame(frame(last=lambda d: d.age**2))
    assert fit.converged
    assert message in fit.summary()
    assert_allclose(fit.params, want.params.reindex(fit.params.index), rtol=1e-9)
    assert_allclose(fit.bse, want.bse.reindex(fit.params.index), rtol=1e-7)


def test_no_column_has_information():
    with pytest.warns(UserWarning, match="'x1' is constant"):
        fit = conditional_logit([1, 0, 0], [2, 2, 2], [0, 0, 0])
    assert_array_equal(fit.params, [np.nan])
    assert_allclose(fit.llf, -np.log(3))


@pytest.mark.parametrize(
    ("extra", "names"),
    [
        (lambda d: d.y, "'extra'"),
        (lambda d: ~d.y & (d.set < 9), "'extra'"),
        (lambda d: d.y * (d.set < 9) - 0.3 * d.age, "'age', 'extra'"),
    ],
)
def test_separation_is_named(extra, names):
    with pytest.warns(UserWarning, match=f"separation by {names}:"):
        assert not fit_frame(frame(extra=extra)).converged


def test_eight_pairs_all_one_way():
    """The log-likelihood is 8 log σ(β), whose limit is 0."""
    with pytest.warns(UserWarning, match="separation by 'x1'"):
        fit = pickle.loads(
            pickle.dumps(conditional_logit([1, 0] * 8, [1, 0] * 8, np.arange(16) // 2))
        )
    assert (fit.params[0], fit.bse[0], fit.llf) == (np.inf, np.inf, 0)
    assert_allclose(fit.pvalues, stats.chi2.sf(16 * np.log(2), 1), rtol=1e-9)
    for alpha in 0.5, 0.05, 1e-9:
        lowest = special.logit(np.exp(-stats.chi2.isf(alpha, 1) / 16))
        assert_allclose(fit.conf_int(alpha), [[lowest, np.inf]], rtol=1e-9)
    assert "from the likelihood ratio" in fit.summary()


def test_a_hair_short_of_separation_keeps_the_small_p_value():
    fit = conditional_logit([1, 0] * 9, [1, 0] * 8 + [0, 1e-9], np.arange(18) // 2)
    assert fit.converged
    assert_allclose(fit.params, np.log(16e9), rtol=1e-6)
    assert_allclose(fit.pvalues, stats.chi2.sf(16 * np.log(2), 1), rtol=1e-6)


@pytest.mark.parametrize(
    ("columns", "limits"),
    [
        (lambda y, X, g: [X[:, 0], X[:, 1], y & (g < 4)], [0, 0, np.inf]),
        (lambda y, X, g: [~y & (g < 4), X[:, 0], y & (g > 7)], [-np.inf, 0, np.inf]),
        (lambda y, X, g: [X[:, 0], X[:, 1], y * (g < 4) + 0.3 * X[:, 0]], [-np.inf, 0, np.inf]),
        (lambda y, X, g: [y + 0.1 * X[:, 0], X[:, 1]], [np.inf, np.nan]),
        (lambda y, X, g: [y - 3 * X[:, 0], X[:, 0]], [np.inf, np.inf]),
    ],
    ids=["quasi-complete", "two ways", "by a combination", "complete", "complete, by two"],
)
def test_under_separation_tests_and_intervals_follow_the_profile(columns, limits):
    y, X, groups = study(3, n_strata=12, effect=0.3)
    X, units = np.column_stack(columns(y, X, groups)), np.array([1e-5, 1, 1e4])[: len(limits)]
    with pytest.warns(UserWarning, match="separation by|is constant"):
        fit = conditional_logit(y, np.column_stack([groups, (X + 100) * units]), groups)
    params, ends = fit.params[1:] * units, fit.conf_int(0.1)[1:] * units[:, None]
    assert np.isnan([fit.params[0], fit.pvalues[0], *fit.conf_int()[0]]).all()
    assert_array_equal(np.where(np.isfinite(params), 0, params), limits)
    assert_allclose(fit.llf, profile(y, X, groups, {}), atol=1e-6)
    for j, estimate in enumerate(params):

        def statistic(value, j=j):
            return 2 * (fit.llf - profile(y, X, groups, {j: value}))

        assert_allclose(stats.chi2.isf(fit.pvalues[1 + j], 1), statistic(0), atol=1e-5)
        for end in ends[j]:
            assert np.isinf(end) == (np.isnan(estimate) or (np.isinf(estimate) and end == estimate))
            want = stats.chi2.isf(0.1, 1) if np.isfinite(end) else 0
            assert_allclose(statistic(np.clip(end, -200, 200)), want, atol=1e-5)


def arrow_dictionary(codes, levels):
    return pd.arrays.ArrowExtensionArray(pa.array(pd.Categorical(codes, levels)))


@pytest.mark.parametrize(
    ("form", "levels"),
    [
        (lambda codes: pd.Categorical(codes), [0, 1, 2]),
        (lambda codes: pd.Categorical(codes, [7, 2, 0, 1], ordered=True), [2, 0, 1]),
        (lambda codes: pd.Series(arrow_dictionary(codes, [2, 0, 1])), [2, 0, 1]),
        (lambda codes: np.array(["b", "c", "a"])[codes], [2, 0, 1]),
        (lambda codes: pd.array(codes.astype(str), "string"), [0, 1, 2]),
    ],
)
def test_categories_and_text_become_contrasts_against_the_first_level(form, levels):
    y, X, groups = study(4, n_columns=2)
    codes, age = np.digitize(X[:, 0], [-0.5, 0.5]), X[:, 1]
    column, dummies = form(codes), codes[:, None] == levels[1:]
    fit = conditional_logit(y, pd.DataFrame({"dose": column, "age": age}), groups)
    assert_allclose(
        enumerated(fit.params, y, np.c_[dummies, age], groups, 0 * age)[1], 0, atol=1e-9
    )
    names = [f"dose[T.{column[np.argmax(codes == level)]}]" for level in levels[1:]]
    assert list(fit.params.index) == [*names, "age"]
    assert_allclose(*(conditional_logit(y, x, groups).params for x in (column, dummies)))
    if isinstance(column[0], str):
        rows = list(zip(column, age, strict=True))
        assert_allclose(conditional_logit(y, rows, groups).params, fit.params)


@pytest.mark.parametrize("name", ["y", "X", "groups", "offset"])
def test_masked_entries_are_refused_and_an_empty_mask_is_not(name):
    y, X, groups = study(0)
    clean = {"y": y, "X": X, "groups": groups, "offset": X[:, 0] ** 2}
    masked = np.ma.array(clean[name], mask=False)
    fit = conditional_logit(**clean | {name: masked})
    assert_array_equal(fit.params, conditional_logit(**clean).params)
    masked[5] = np.ma.masked
    with pytest.raises(ValueError, match=f"{name} is masked in row 5"):
        conditional_logit(**clean | {name: masked})


@pytest.mark.parametrize("seed", range(60))
def test_separation_is_found_just_when_a_linear_program_finds_it(seed):
    y, X, groups = study(seed, n_strata=6 + seed % 9, n_columns=1 + seed % 4, effect=1.5)
    X = X.round() if seed % 3 else X
    cases, controls = np.nonzero((groups == groups[:, None]) & y[:, None] & ~y)
    gaps = X[cases] - X[controls]
    best = optimize.linprog(-gaps.sum(axis=0), -gaps, np.zeros(len(gaps)), bounds=(-1, 1))
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = conditional_logit(y, X, groups)
    is_named = any(str(warning.message).startswith("separation by") for warning in caught)
    assert is_named == (not fit.converged) == (best.fun < -1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": lambda d: d.age.mask(d.set == 3)}, r"in column 'age' of X\); the first is"),
        ({"age": lambda d: d.set.astype("Int64").mask(d.y)}, "missing value .* 'age' of X"),
        ({"age": np.inf}, "column 'age' of X holds inf"),
        ({"day": pd.Timestamp(0)}, "column 'day' of X must hold plain numbers"),
        ({"age": lambda d: d.age.astype(str)}, "column 'age' of X holds .* different texts"),
        ({"age": lambda d: d.age.astype(object).mask(d.y, "?")}, "'age' of X mixes text"),
        ({"town": lambda d: d.set.astype("category").mask(d.y)}, "missing value .*'town' of X"),
        ({"town": lambda d: d.smokes.astype(str).mask(d.y)}, "missing value .*'town' of X"),
        ({"y": lambda d: d.y + 1}, "1 for a case and 0 for a control, but holds 2"),
        ({"y": lambda d: d.y.mask(d.set == 3)}, "missing value .* in y"),
        ({"y": 0}, "no stratum has both"),
        ({"set": lambda d: d.set.mask(d.y)}, "missing value .* in groups"),
        ({"set": lambda d: d.set.astype("string").mask(d.y)}, "missing value .* in groups"),
    ],
)
def test_bad_columns(change, message):
    with pytest.raises(ValueError, match=message):
        fit_frame(frame(**change))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda d: (d.y.sort_index(), d.age, d.set), "y and X have different indexes"),
        (lambda d: (d.y, d.age, d.set.sort_index()), "y and groups have different indexes"),
        (lambda d: ([1, 0], [1, 2], [(1, np.nan)] * 2), "2 of the 2 rows have NaN"),
        (lambda d: ([1, 0], d.age, d.set), "y needs one value for each"),
        (lambda d: (d[["y", "y"]].to_numpy(), d.age, d.set), "y needs one value for each"),
        (lambda d: (d.y, d.age, [d.set, d.set[1:]]), r"y and groups\[1\] have different indexes"),
        (lambda d: (d.y, d.age, None), "groups must have a row for each subject"),
        (lambda d: (d.y, pl.from_pandas(d).lazy(), d.set), "collect it"),
        (lambda d: (d.y, d[[]], d.set), "X has no columns"),
        (lambda d: ([1, 0], [[1, 2], [3, np.nan]], [0, 0]), "'x2' of X.; the first is row 1"),
        (lambda d: ([], np.zeros((0, 2)), []), "no stratum has both"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        conditional_logit(*arguments(frame()))
