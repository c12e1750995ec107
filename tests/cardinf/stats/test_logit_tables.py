"""Data frames into `conditional_logit`, and labelled tables out of it."""

import html
import pickle
import re
import sys

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cardinf.stats import conditional_logit
from tests.cardinf.stats.studies import fit_frame, frame, study

LIBRARIES = {"pandas": lambda data: data, "polars": pl.from_pandas, "pyarrow": pa.Table.from_pandas}
COVARIATES, NAMES = ["age", "town"], ["age", "town[T.Leeds]", "town[T.York]"]


def towns():
    data = frame(site=lambda d: (d.set // 7).astype(str), pair=lambda d: d.set % 7)
    return data.assign(town=np.array(["York", "Hull", "Leeds"])[np.arange(len(data)) % 3])


def select(data, columns):
    return nw.from_native(data).select(columns).to_native()


@pytest.mark.parametrize("library", LIBRARIES)
def test_any_library_gives_labelled_results(library):
    plain = towns()
    data, X = (
        LIBRARIES[library](plain),
        np.c_[plain.age, plain.town == "Leeds", plain.town == "York"],
    )
    want = conditional_logit(plain.y.to_numpy(), X, plain.set.to_numpy())
    fit = conditional_logit(data["y"], select(data, COVARIATES), select(data, ["site", "pair"]))
    fit = pickle.loads(pickle.dumps(fit))
    assert list(fit.params.index) == list(fit.cov_params().columns) == NAMES
    table = fit.to_frame(0.1)
    assert type(table) is type(data)
    table = nw.from_native(table)
    assert table["term"].to_list() == NAMES
    numbers = np.c_[want.params, want.bse, want.tvalues, want.pvalues, want.conf_int(0.1)]
    assert_allclose(table.drop("term").to_numpy(), numbers)
    chances = fit.predict(data, data["set"])
    assert type(chances) is type(data["age"])
    assert_allclose(chances, want.predict(X, plain.set))


def test_polars_needs_no_pandas(monkeypatch):
    data = pl.from_pandas(towns())
    monkeypatch.setitem(sys.modules, "pandas", None)
    fit = conditional_logit(data["y"], data[COVARIATES], data["set"])
    assert fit.to_frame()["term"].to_list() == NAMES
    assert_array_equal(fit.to_frame()["coef"].to_numpy(), fit.params)


@pytest.mark.parametrize(
    ("form", "levels"),
    [
        (
            lambda town: pl.Series(town, dtype=pl.Enum(["York", "Ayr", "Leeds", "Hull"])),
            "Leeds Hull",
        ),
        (lambda town: pl.Series(town, dtype=pl.Categorical), "Leeds York"),
        (lambda town: pa.chunked_array([town[:1], town[1:]]).dictionary_encode(), "Hull Leeds"),
    ],
)
def test_only_declared_levels_keep_their_order(form, levels):
    data = towns()
    fit = conditional_logit(data.y, form(data.town.tolist()), data.set)
    assert list(fit.params.index) == [f"x1[T.{level}]" for level in levels.split()]


def test_predictions_match_columns_and_levels_by_name():
    data = towns().assign(day=lambda d: pd.Categorical(pd.to_datetime(d.index % 2, unit="D")))
    fit = conditional_logit(data.y, data[[*COVARIATES, "day"]], data.set)
    new = data[data.town != "Hull"].iloc[::-1, ::-1]
    logits = np.c_[new.age, new.town == "Leeds", new.town == "York", new.index % 2] @ fit.params
    odds = pd.Series(np.exp(logits), new.index, name="chance")
    pd.testing.assert_series_equal(
        fit.predict(new, new.set), odds / odds.groupby(new.set).transform("sum")
    )
    with pytest.raises(ValueError, match="'Ayr', a level that the fit did not see"):
        fit.predict(new.assign(town="Ayr"), new.set)
    with pytest.raises(ValueError, match=r"lacks the fitted columns \['age'\]"):
        fit.predict(new.drop(columns="age"), new.set)


def test_columns_named_by_numbers_are_not_taken_for_positions():
    y, X, groups = study(1)
    data = pd.DataFrame(X, columns=[2, 0, 1])
    fit = conditional_logit(y, data, groups)
    assert_allclose(fit.predict(data[[1, 2, 0]], groups), fit.predict(X, groups))


def test_strata_from_several_columns():
    y, X, groups = study(1)
    want, parts = conditional_logit(y, X, groups), (groups // 6, (groups % 6).astype(str))
    rows = list(zip(*parts, strict=True))
    index = pd.MultiIndex.from_arrays(parts)
    for form in parts, [*map(list, parts)], np.column_stack(parts), rows, [*map(list, rows)], index:
        assert_allclose(conditional_logit(y, X, form).params, want.params, 1e-12)


def run_the_cure(call, space, n_faulty):
    with pytest.raises(ValueError, match=f"^{n_faulty} of the 159 rows have NaN") as caught:
        eval(call, space)
    exec(str(caught.value).splitlines()[-1].strip(), space)
    return eval(call, space)


@pytest.mark.parametrize("form", ["pandas", "polars", "arrays", "lists", "mixed"])
def test_the_line_in_the_error_drops_just_the_rows_with_gaps(form):
    data = towns().reset_index(drop=True).assign(unused=np.nan, y=lambda d: d.y * 1.0)
    data.loc[[3, 8, 20], "age"] = data.loc[[8, 9], "y"] = np.nan
    data.loc[30, "site"] = None
    rest = data.drop(index=[3, 8, 9, 20, 30])
    want = conditional_logit(rest.y, rest[["age"]], rest.site)
    space = {"np": np, "pd": pd, "fit": conditional_logit, "data": data}
    call = "fit(data['y'], data[['age']], data['site'])"
    if form == "polars":
        space["data"] = pl.from_pandas(data).with_columns(pl.col("age").fill_null(np.nan))
    elif form != "pandas":
        call, parts = "fit(y, X, groups)", [data[key].to_numpy() for key in ("y", ["age"], "site")]
        parts = [part.tolist() for part in parts] if form == "lists" else parts
        parts = [parts[0], pl.from_pandas(data[["age"]]), data.site] if form == "mixed" else parts
        space |= dict(zip(["y", "X", "groups"], parts, strict=True))
    assert_allclose(run_the_cure(call, space, 5).params, want.params, 1e-12)


def test_names_stay_text_in_a_terminal_and_a_notebook():
    names = ["<img src=x> & $a$ b$", "red\x1b[31m\nline", "年齢", "long " * 20]
    data = frame(**{name: lambda d, j=j: np.cos(d.age * (j + 1)) for j, name in enumerate(names)})
    with pytest.warns(UserWarning, match="is constant"):
        fit = fit_frame(data.assign(**{"<b>\x07": 1}))
    assert list(fit.to_frame()["term"][2:6]) == names
    summary = pickle.loads(pickle.dumps(fit.summary()))
    assert isinstance(summary, str)
    assert repr(fit) == repr(summary) == str(summary) == summary
    lines = summary.splitlines()
    assert all(line.isprintable() for line in lines)
    assert {len(line) + 2 * ("年齢" in line) for line in lines[:8]} == {len(lines[0])}
    page = fit._repr_html_()
    assert page == summary._repr_html_()
    tags = {"div", "table", "thead", "tbody", "tr", "th", "td", "p", "br"}
    assert set(re.findall(r"<(\w+)", page)) == tags
    assert html.escape(names[0]) in page
    assert "tex2jax_ignore" in page
