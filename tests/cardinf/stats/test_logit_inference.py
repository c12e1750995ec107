"""Weights, sandwich errors, likelihood ratios and predictions of `conditional_logit`."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from statsmodels.datasets import modechoice
from statsmodels.discrete.conditional_models import ConditionalLogit

from cardinf.stats import conditional_logit
from tests.cardinf.stats.studies import enumerated, fit_frame, frame, profile, study


@pytest.fixture(scope="module")
def trips():
    """Greene and Hensher's 210 choices among air, train, bus and car, as statsmodels ships them."""
    data = modechoice.load_pandas().data
    modes = pd.Categorical(data["mode"], [4, 1, 2, 3])
    X = data[["gc", "ttme"]].assign(mode=modes, income=data["hinc"] * (modes == 1))
    return data, (data["choice"], X, data["individual"])


def test_the_choice_of_travel_mode_as_published(trips):
    """The model of Greene's Econometric Analysis, with the digits of R's mlogit."""
    fit = conditional_logit(*trips[1])
    assert_allclose(
        fit.params, [-0.0155015, -0.0961246, 5.207433, 3.869036, 3.16319, 0.013287], 1e-5
    )
    assert_allclose(fit.bse, [0.004408, 0.0104398, 0.779055, 0.443127, 0.450266, 0.0102624], 1e-5)
    assert_allclose([fit.llf, fit.aic], [-199.1284, 410.2567], atol=1e-4)
    y, X, groups = trips[1]
    constants = conditional_logit(y, X["mode"], groups)
    assert_allclose(constants.llf, -283.7588, atol=1e-4)
    statistic = 2 * (283.7588 - 199.1284)
    assert_allclose(
        fit.compare_lr_test(constants), [statistic, stats.chi2.sf(statistic, 3), 3], 1e-3
    )
    assert_allclose(fit.llnull, -210 * np.log(4))


def test_weights_and_clusters_as_in_r(trips):
    """From coxph in survival 3.8.12, with a stratum for each traveller."""
    data, arguments = trips
    errors = [0.004947554973, 0.015060202877, 0.97881581, 0.517458275, 0.54625796, 0.009273404859]
    for cov_type in "robust", "HC0":
        assert_allclose(conditional_logit(*arguments, cov_type=cov_type).bse, errors, 1e-6)
    fit = conditional_logit(*arguments, weights=data.psize, cov_type="cluster", clusters=data.hinc)
    params = [-0.00962844756, -0.0987479829, 5.428336245, 3.784043207, 3.086324408, -0.00086093576]
    errors = [0.004051500438, 0.0251063829, 1.746486309, 0.7271398934, 0.8965852438, 0.01222304446]
    assert_allclose([*fit.params, *fit.bse, fit.llr], [*params, *errors, 317.3860276], 1e-8)


def informative(seed):
    y, X, groups = study(seed, n_strata=60)
    is_kept = (np.bincount(groups, y) % np.bincount(groups) > 0)[groups]
    return y[is_kept], X[is_kept], groups[is_kept]


def test_several_cases_in_a_stratum_as_in_statsmodels():
    y, X, groups = informative(0)
    fit = conditional_logit(y, X, groups)
    model = ConditionalLogit(y * 1, X, groups=groups)
    peer = model.fit(method="newton", disp=False)
    assert_allclose([fit.params, fit.bse], [peer.params, peer.bse], 1e-5)
    assert_allclose(fit.conf_int(), peer.conf_int(), 1e-5)
    assert_allclose(fit.llr, 2 * (peer.llf - model.loglike(np.zeros(3))), 1e-9)
    assert_allclose(fit.llr_pvalue, stats.chi2.sf(fit.llr, 3), 1e-12)


@pytest.mark.parametrize("scale", [1, 1e-12, 1e12])
def test_the_sandwich_of_enumerated_scores(scale):
    y, X, groups = study(5)
    weights, clusters = np.random.default_rng(0).lognormal(0, 1.5, 40), np.arange(40) % 9
    options = {"cov_type": "cluster", "clusters": clusters[groups].astype(str)}
    fit = conditional_logit(y, X, groups, weights=scale * weights[groups], **options)
    parts = [
        enumerated(fit.params, *(a[groups == g] for a in (y, X, groups, 0 * y))) for g in range(40)
    ]
    values, scores, informations = map(np.array, zip(*parts, strict=True))
    totals = (clusters == np.arange(9)[:, None]) * weights @ scores
    bread = np.linalg.inv(np.tensordot(weights, informations, 1))
    assert_allclose(totals.sum(axis=0), 0, atol=1e-9)
    assert_allclose(fit.llf, scale * weights @ values, 1e-10)
    assert_allclose(fit.cov_params(), bread @ totals.T @ totals @ bread, 1e-6)
    unscaled = conditional_logit(y, X, groups, weights=weights[groups], **options)
    assert_allclose(answers(fit), answers(unscaled), 1e-6)


def answers(fit):
    intervals = fit.conf_int(), fit.conf_int(method="profile")
    return np.r_[fit.params, fit.bse, fit.pvalues, np.ravel(intervals), fit.llr_pvalue]


@pytest.mark.filterwarnings("ignore:separation by")
@pytest.mark.parametrize("is_separated", [False, True])
def test_a_weight_counts_as_copies_and_clusters_see_through_copies(is_separated):
    y, X, groups = study(6)
    X[:, 2] = y & (groups < 12) if is_separated else X[:, 2]
    times = groups % 4
    rows = np.repeat(np.arange(len(y)), times)
    copies = y[rows], X[rows], [groups[rows], np.concatenate([np.arange(n) for n in times])]
    for mine, theirs in [
        ({}, {}),
        ({"cov_type": "robust"}, {"cov_type": "cluster", "clusters": groups[rows]}),
    ]:
        weighted = conditional_logit(y, X, groups, weights=times, **mine)
        copied = conditional_logit(*copies, **theirs)
        assert weighted.converged != is_separated
        assert_allclose(answers(weighted), answers(copied), 1e-6)
        assert_allclose([weighted.llr, weighted.aic], [copied.llr, copied.aic], 1e-9)


@pytest.mark.parametrize("cov_type", ["nonrobust", "robust"])
def test_profile_intervals_end_where_the_enumerated_ratio_does(cov_type):
    y, X, groups = study(3, n_strata=14, n_columns=2)
    fit = conditional_logit(y, X, groups, cov_type=cov_type)
    effects = (fit.bse / conditional_logit(y, X, groups).bse) ** 2
    for j, ends in enumerate(fit.conf_int(0.1, method="profile")):
        statistics = [2 * (fit.llf - profile(y, X, groups, {j: end})) for end in ends]
        assert ends[0] < fit.params[j] < ends[1]
        assert_allclose(statistics, effects[j] * stats.chi2.isf(0.1, 1), 1e-6)


def test_ratio_tests_keep_their_size_when_clusters_are_dependent():
    """Each of 40 people has a taste of their own, with a mean of 0, and makes 12 choices."""
    r, pairs, person = np.random.default_rng(0), np.arange(960) // 2, np.arange(960) // 24
    rejections = []
    for _ in range(150):
        X = r.normal(size=(960, 3))
        utilities = (X * r.normal([1, 0, 0], size=(40, 3))[person]).sum(1) + r.gumbel(size=960)
        y = (utilities.reshape(-1, 2).argmax(axis=1)[:, None] == [0, 1]).ravel()
        options = {"cov_type": "cluster", "clusters": person}
        small, naive = (conditional_logit(y, own, pairs) for own in (X[:, 0], X))
        p_values = [
            naive.compare_lr_test(small)[1],
            conditional_logit(y, X, pairs, **options).compare_lr_test(small)[1],
            conditional_logit(y, X[:, 1:], pairs, **options).llr_pvalue,
        ]
        rejections.append(np.less(p_values, 0.2))
    naive, *adjusted = np.mean(rejections, axis=0)
    assert naive > 0.35
    assert_allclose(adjusted, 0.2, atol=0.09)


def test_a_trend_is_nested_in_its_contrasts():
    data = frame(dose=lambda d: np.digitize(d.age, [-1, 0, 1])).drop(columns="age")
    trend, levels = fit_frame(data), fit_frame(data.astype({"dose": "category"}))
    statistic = 2 * (levels.llf - trend.llf)
    assert_allclose(levels.compare_lr_test(trend), [statistic, stats.chi2.sf(statistic, 2), 2])
    for larger, smaller, message in [
        (trend, levels, "call it on the larger fit"),
        (trend, trend, "fewer columns"),
        (levels, fit_frame(frame()), "not nested"),
        (levels, fit_frame(data[1:]), "differ in y"),
        (levels, fit_frame(data.assign(set=data.set // 2)), "differ in groups"),
        (levels, trend.llf, "must be a fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            larger.compare_lr_test(smaller)


def test_a_column_that_varies_in_one_cluster_has_no_sandwich_error():
    y, X, groups = study(0)
    X[:, 1] *= groups % 4 == 0
    with pytest.warns(UserWarning, match="only one stratum or cluster tells about 'x2'"):
        fit = conditional_logit(y, X, groups, cov_type="cluster", clusters=groups % 4)
    for part in fit.bse, fit.pvalues, *fit.conf_int(method="profile").T:
        assert_array_equal(np.isnan(part), [False, True, False])


def listed_chances(logits, groups, n_cases):
    chances = np.zeros(len(groups))
    for rows in (np.flatnonzero(groups == group) for group in set(groups)):
        choices = [list(c) for c in itertools.combinations(rows, n_cases[rows[0]])]
        shares = special.softmax([logits[choice].sum() for choice in choices])
        for choice, share in zip(choices, shares, strict=True):
            chances[choice] += share
    return chances


def test_predictions_are_the_enumerated_chances():
    y, X, groups = study(0)
    fit = conditional_logit(y, X, groups, offset=X[:, 0] ** 2)
    y, X, groups = study(1)
    logits, n_cases = X @ fit.params + X[:, 1], np.bincount(groups, y).astype(int)[groups]
    got = fit.predict(X, groups, n_cases, offset=X[:, 1])
    assert_allclose(got, listed_chances(logits, groups, n_cases), 1e-10)
    got = fit.predict(X, groups, offset=X[:, 1])
    assert_allclose(got, listed_chances(logits, groups, 0 * groups + 1), 1e-10)
    assert fit.predict(X[:0], [], offset=[]).shape == (0,)
    for arguments, message in [
        ((X, groups, 2), "n_cases must be a whole number from 0 to a stratum's size"),
        ((X, groups, 0.5), "n_cases must be a whole number"),
        ((X, groups, y), "n_cases must be constant"),
        ((X[:, 1:], groups), "the 3 fitted columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.predict(*arguments, offset=0 * y)
    with pytest.raises(ValueError, match="the fit has an offset"):
        fit.predict(X, groups)


def test_predictions_under_separation_are_limits():
    y, X, groups = study(3)
    X = np.c_[groups, X[:, 0], y & (groups < 6), ~y & (groups > 2) & (X[:, 1] > 1)]
    with pytest.warns(UserWarning, match="separation by|is constant"):
        fit = conditional_logit(y, X, groups)
    n_cases = np.bincount(groups, y).astype(int)[groups]
    want = listed_chances(X @ [0, fit.params[1], 200, -200], groups, n_cases)
    assert_allclose(fit.predict(X, groups, n_cases), want, atol=1e-12)
    for rows, name in ([[0, 0, 0, 0], [1, 0, 0, 0]], "x1"), ([[0, 0, 0, 0], [0, 0, 1, 1]], "x3"):
        with pytest.raises(ValueError, match=f"depend on the coefficients of '{name}'"):
            fit.predict(rows, [0, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda g: {"weights": np.arange(len(g))}, "weights must be constant within a stratum"),
        (lambda g: {"weights": -g}, "weights must be from 0 up"),
        (lambda g: {"weights": 0 * g}, "nothing to estimate"),
        (lambda g: {"cov_type": "HC3"}, "cov_type must be"),
        (lambda g: {"cov_type": "cluster"}, "needs clusters="),
        (lambda g: {"clusters": g}, "would be ignored"),
        (lambda g: {"cov_type": "cluster", "clusters": 0 * g}, "only one has"),
        (lambda g: {"cov_type": "cluster", "clusters": g[::-1]}, "clusters must be constant"),
        (lambda g: {"cov_type": "cluster", "clusters": np.c_[g, g]}, "clusters needs one value"),
    ],
)
def test_bad_options(options, message):
    y, X, groups = study(0)
    with pytest.raises(ValueError, match=message):
        conditional_logit(y, X, groups, **options(groups))
