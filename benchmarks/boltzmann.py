"""rbm on standard data: a classifier's error, likelihoods and imputation."""

import warnings

import numpy as np
from sklearn.impute import KNNImputer, SimpleImputer

from benchmarks.inputs import data_file
from benchmarks.measure import timed
from rbm import RBM, CaRBM, DBNClassifier
from rbm._experiments.runner.tables import table
from rbm.inspection import activity

_SEEDS = range(3)
_PUBLISHED_LOG_Z, _TEMPERATURES = 451.28, 10_000


def load(name: str) -> dict[str, np.ndarray]:
    """The arrays of a file in the folder that RBM_DATA names."""
    with np.load(data_file(f"{name}.npz", "rbm-results.md")) as file:
        return dict(file)


def mnist() -> tuple[np.ndarray, np.ndarray]:
    """The training images in [0, 1], and their labels."""
    data = load("mnist")
    return data["X_train"] / np.float32(255), data["y_train"]


def classifier() -> list[str]:
    """The default classifier's error."""
    X, y = mnist()
    train, test, rows, errors = slice(10_000), slice(12_000, None), [], []
    for seed in _SEEDS:
        model = DBNClassifier([CaRBM(500, k=50)], random_state=seed)
        seconds = timed(model.fit, X[train], y[train])[1]
        errors.append(1 - model.score(X[test], y[test]))
        use = activity(model, X[test])
        units = f"{len(use.dead_units)}", f"{use.lifetime.min():.3f}"
        rows.append((f"{seed}", f"{errors[-1]:.2%}", *units, f"{seconds:.0f} s"))
    mean = np.mean(errors)
    rows.append(("Mean", f"{mean:.2%}", "", "", ""))
    return [table(("Seed", "Error", "Dead units", "Least mean activity", "Training"), rows)]


def _bracket(model: RBM, test: np.ndarray) -> tuple[str, ...]:
    """The mean log-likelihood by AIS and by reverse AIS, and what AIS says of itself."""
    with warnings.catch_warnings(action="ignore"):  # the effective chains are reported
        log_z = model.log_partition(n_temperatures=_TEMPERATURES)
    high = model.log_likelihood(test, log_z).mean()
    low = model.log_likelihood(test, method="reverse_ais", n_temperatures=_TEMPERATURES).mean()
    estimate = f"{log_z.value:.2f} ± {log_z.stderr:.2f}"
    return f"{high:.1f}", f"{low:.1f}", estimate, f"{log_z.ess:.0f}"


_BRACKET = "By AIS", "By reverse AIS", "log Z by AIS", "Effective chains"


def ais() -> list[str]:
    """Both estimates on a published model."""
    model = RBM.from_parameters(**load("rbm_cd25_500"), random_state=0)
    test = load("binarized_mnist")["X_test"]
    published = model.log_likelihood(test, _PUBLISHED_LOG_Z).mean()
    rows = [(f"{published:.1f}", *_bracket(model, test))]
    return [table(("With the published log Z", *_BRACKET), rows)]


def _density(title: str, name: str, seed: int) -> tuple[str, ...]:
    data, model = load(name), RBM(500, persistent=True, random_state=seed)
    seconds = timed(model.fit, data["X_train"].astype(np.float32))[1]
    return f"{title}, seed {seed}", *_bracket(model, data["X_test"]), f"{seconds:.0f} s"


def density() -> list[str]:
    """The likelihood of models trained with one argument."""
    rows = [_density("Silhouettes", "caltech101_silhouettes", seed) for seed in _SEEDS]
    rows.append(_density("Binarised MNIST", "binarized_mnist", 0))
    return [table(("Test log-likelihood", *_BRACKET, "Training"), rows)]


def imputation() -> list[str]:
    """Filling in a fifth of a binary table, beside nearest neighbours."""
    data = load("debd")
    train, test = (data[f"baudio_{part}"].astype(np.float32) for part in ("train", "test"))
    is_hidden = np.random.default_rng(0).random(test.shape) < 0.2
    gapped, rows = np.where(is_hidden, np.nan, test), []
    fillers = {
        "Each column's mean": lambda: SimpleImputer().fit(train).transform(gapped),
        "`KNNImputer()`": lambda: KNNImputer().fit(train).transform(gapped),
        "`KNNImputer(n_neighbors=50)`": lambda: (
            KNNImputer(n_neighbors=50).fit(train).transform(gapped)
        ),
    }
    for name, options in ("`RBM()`", {}), ("`RBM(persistent=True)`", {"persistent": True}):
        fillers[name] = lambda own=options: RBM(random_state=0, **own).fit(train).impute(gapped)
    for name, fill in fillers.items():
        filled, seconds = timed(fill)
        rows.append((name, f"{np.mean((filled - test)[is_hidden] ** 2):.4f}", f"{seconds:.0f} s"))
    return [table(("Method", "Brier score", "Fitting and filling"), rows)]
