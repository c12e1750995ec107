"""The README's figures, read from the tables that the benchmarks wrote."""

from functools import partial
from pathlib import Path

from rbm._experiments.runner.tables import table


def _cell(docs: Path, page: str, row: str, column: int) -> str:
    """From the first table row on a page that starts with this cell."""
    lines = (docs / page).read_text("utf-8").splitlines()
    return (
        next(line for line in lines if line.startswith(f"| {row} |")).split("|")[column + 1].strip()
    )


def headlines(docs: Path) -> str:
    """A table of them, with links to their pages."""
    core, graphs, stats, machines, topics = (
        partial(_cell, docs, f"{page}.md")
        for page in ("performance", "graph-performance", "stats", "rbm-results", "topics")
    )
    median, worst = core("`marginals`", 1), core("`marginals`", 2)
    accuracies = (topics(model, 4) for model in ("`TopicModel`", "NMF on tf-idf", "LDA"))
    rows = [
        (
            "[Probabilities under a bound](docs/performance.md), over that whole map",
            f"{median} × `expit` in the median, and {worst} × at worst",
        ),
        (
            "[A chain of 100,000 variables](docs/graph-performance.md) with a count, exactly",
            graphs("100,000", 1),
        ),
        (
            "[Conditional logistic regression](docs/stats.md#speed) on 2,000 matched sets",
            stats("Conditional logit, 2,000 strata of 5", 4) + " than statsmodels",
        ),
        (
            "[An epoch of a sparse machine](docs/rbm-results.md) on MNIST",
            machines("`CaRBM(k=50)`", 1).partition(" (")[0] + " the time of `BernoulliRBM`",
        ),
        (
            "[A post's newsgroup](docs/topics.md#beside-lda-and-nmf), told from its 20 topics",
            "{} right; NMF {}, LDA {}".format(*accuracies),
        ),
    ]
    return table(("On one core", "Measured"), rows)
