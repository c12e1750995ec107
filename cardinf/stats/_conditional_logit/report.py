"""A fit's numbers with their labels: in data frames, and as a table to print."""

from importlib.util import find_spec
from typing import Any, Self

import narwhals as nw
import numpy as np

from ..._display import Displayed, Table, text_of
from ..._kernels.numerics.arrays import Floats
from .data.columns import as_table
from .data.design import Design
from .estimation.model import Model
from .inference.ratio import Null

_FIELDS = "coef", "std_err", "z", "p_value", "lower", "upper"


def labelled(design: Design, values: Floats, columns: list[Any] | None) -> Any:
    """Label the values by coefficient, if X had names and pandas is installed."""
    if design.library is None or not find_spec("pandas"):
        return values
    import pandas as pd

    if columns is None:
        return pd.Series(values, design.names)
    return pd.DataFrame(values, design.names, columns)


def like_rows(values: Floats, X: Any) -> Any:
    """A value for each row of X, as a series of its library, with its index."""
    if (table := as_table(X)) is None:
        return values
    series = nw.new_series("chance", values, backend=table.implementation).to_native()
    return series if (index := nw.maybe_get_index(table)) is None else series.set_axis(index)


def frame(design: Design, estimates: Floats) -> Any:
    """The estimates, a row of `_FIELDS` for each coefficient, as a data frame."""
    columns = {"term": design.names} | dict(zip(_FIELDS, estimates.T, strict=True))
    return nw.from_dict(columns, backend=design.library or "pandas").to_native()


def table(model: Model, estimates: Floats, alpha: float, null: Null, aic: float) -> Table:
    """The same estimates as a table to print, with the model's statistics and warnings."""
    fit = model.fit
    titles = "coef", "std err", "z", "P>|z|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"
    lines = [
        (text_of(name), *(f"{value:#.4g}" for value in row))
        for name, row in zip(model.design.names, estimates, strict=True)
    ]
    strata = "weighted strata" if (model.data.weights != 1).any() else "strata"
    limit = "" if np.isfinite(fit.params).all() else " in the limit"
    notes = [
        f"Conditional logit on {model.n_rows:,} rows in {model.n_strata:,} {strata}",
        f"Strata left out, without a case, a control or weight: {model.n_dropped_strata:,}",
        f"Log-likelihood {fit.llf:.4f}{limit}, AIC {aic:.4f}",
        f"Likelihood ratio {null.statistic(fit.llf):.4f} on {len(model.kept)} df, "
        f"p = {null.p_value(fit.llf):.4g}",
    ]
    if fit.is_robust:
        units = "strata" if model.n_clusters == model.n_strata else "clusters"
        notes.append(f"Errors and tests use the sandwich over {model.n_clusters:,} {units}")
    if fit.is_singular:
        notes.append("Tests and intervals are from the likelihood ratio")
    notes += [f"Warning: {problem}" for problem in model.problems]
    return Table([("", *titles), *lines], "<" + ">" * len(titles), 0, "\n".join(notes))


class Summary(Displayed, str):
    """A table's text, which a prompt shows without quotes, and a notebook as a table."""

    _shown: Table

    @classmethod
    def of(cls, shown: Table) -> Self:
        """A string's own constructor has to stay, for copies and pickles."""
        summary = cls(shown.text())
        summary._shown = shown
        return summary

    def _table(self) -> Table:
        return self._shown
