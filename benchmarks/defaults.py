"""The estimators' defaults on small data and on text, beside scikit-learn's."""

import time
import warnings

import numpy as np
from sklearn import datasets
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    StratifiedKFold,
    StratifiedShuffleSplit,
    cross_val_score,
    train_test_split,
)
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from benchmarks.corpora import newsgroups
from benchmarks.measure import timed
from rbm import RBM, CaRBM, DBNClassifier
from rbm._experiments.runner.tables import table

_SEEDS = range(3)


def _accuracy(make, X: np.ndarray, y: np.ndarray, n_train: int | None) -> float:
    """Over three folds, or with `n_train` over one random split, for each seed."""
    scores = []
    for seed in _SEEDS:
        splits = StratifiedKFold(3, shuffle=True, random_state=seed)
        if n_train:
            splits = StratifiedShuffleSplit(1, train_size=n_train, random_state=seed)
        model = make_pipeline(MinMaxScaler(clip=True), *make(seed))
        scores.append(cross_val_score(model, X.astype(np.float32), y, cv=splits).mean())
    return float(np.mean(scores))


def tables() -> list[str]:
    """Accuracy on small tables."""
    linear = LogisticRegression(max_iter=1000)
    models = {
        "Logistic regression": lambda _: [linear],
        "The same on `CaRBM()` features": lambda seed: [CaRBM(random_state=seed), linear],
        "`DBNClassifier()`": lambda seed: [DBNClassifier(random_state=seed)],
        "With `[CaRBM()]`": lambda seed: [DBNClassifier([CaRBM()], random_state=seed)],
        "With `[RBM(64), RBM(64)]`": lambda seed: [DBNClassifier([RBM(64)] * 2, random_state=seed)],
    }
    tasks = {
        "Iris, 150 × 4": (datasets.load_iris, None),
        "Wine, 178 × 13": (datasets.load_wine, None),
        "Breast cancer, 569 × 30": (datasets.load_breast_cancer, None),
    } | {f"{n:,} digits": (datasets.load_digits, n) for n in (50, 200, 600, 1200)}
    rows = [
        (name, *(f"{_accuracy(make, *load(return_X_y=True), n):.1%}" for make in models.values()))
        for name, (load, n) in tasks.items()
    ]
    return [table(("Accuracy", *models), rows)]


def _problems(seed: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    normal = np.random.default_rng(seed).normal(size=(2000, 10))
    cancer, is_benign = datasets.load_breast_cancer(return_X_y=True)
    generated = {
        "Two circles": datasets.make_circles(900, noise=0.1, factor=0.5, random_state=seed),
        "Two moons": datasets.make_moons(900, noise=0.25, random_state=seed),
        "XOR among ten columns": (normal, normal[:, 0] * normal[:, 1] > 0),
        "Parity of three bits among ten": (normal > 0, (normal[:, :3] > 0).sum(axis=1) % 2),
        "Hastie's sphere": datasets.make_hastie_10_2(4000, random_state=seed),
        "Three shells": datasets.make_gaussian_quantiles(n_samples=1500, random_state=seed),
        "Stripes": (normal[:, :2], np.sin(3 * normal[:, 0] + normal[:, 1]) > 0),
        "Log-normal columns": (np.exp(2 * normal), normal[:, 0] + normal[:, 1] * normal[:, 2] > 0),
        "Five of 100 columns": datasets.make_classification(
            1500, 100, n_informative=5, random_state=seed
        ),
    }
    return {f"{name} (generated)": problem for name, problem in generated.items()} | {
        "Iris, raw": datasets.load_iris(return_X_y=True),
        "Wine, raw": datasets.load_wine(return_X_y=True),
        "Breast cancer × 1e-5": (1e-5 * cancer, is_benign),
        "Digits, raw": datasets.load_digits(return_X_y=True),
    }


def beside_mlp() -> list[str]:
    """The default classifier beside a scaled multilayer perceptron."""
    results: dict[str, np.ndarray] = {}
    DBNClassifier(n_iter=50, stopping=None).fit(*_problems(0)["Digits, raw"])  # loads the kernels
    for seed in _SEEDS:
        mlp = make_pipeline(StandardScaler(), MLPClassifier(random_state=seed))
        for name, (X, y) in _problems(seed).items():
            train, test, labels, truth = train_test_split(
                X, y, test_size=1 / 3, stratify=y, random_state=seed
            )
            sums = results.setdefault(name, np.zeros((2, 2)))
            for own, model in zip(sums, (mlp, DBNClassifier(random_state=seed)), strict=True):
                start = time.process_time()
                with warnings.catch_warnings(action="ignore"):  # the MLP's epochs run out
                    model.fit(train, labels)
                own += time.process_time() - start, model.score(test, truth) / len(_SEEDS)
    rows = [
        (name, f"{theirs[1]:.1%}", f"{ours[1]:.1%}", f"{ours[0] / theirs[0]:.1f} ×")
        for name, (theirs, ours) in results.items()
    ]
    return [table(("Accuracy", "Scaled `MLPClassifier`", "`DBNClassifier()`", "Its time"), rows)]


def posts() -> list[str]:
    """Classifiers on 4,000 posts."""
    corpus = newsgroups(5000)
    train, test = ((X > 0).astype(np.float32) for X in corpus[:2])
    models = {
        "`MLPClassifier(early_stopping=True)`": MLPClassifier(early_stopping=True),
        "`DBNClassifier()`": DBNClassifier(),
        "`DBNClassifier([CaRBM()])`": DBNClassifier([CaRBM()]),
    }
    DBNClassifier(n_iter=1).fit(train[::20], corpus.train_labels[::20])  # loads the kernels
    results = np.zeros((len(models), 2))
    for seed in _SEEDS:
        rows = np.random.default_rng(seed).permutation(train.shape[0])[:4000]
        for sums, template in zip(results, models.values(), strict=True):
            fit = clone(template).set_params(random_state=seed).fit
            model, seconds = timed(fit, train[rows], corpus.train_labels[rows])
            sums += np.divide([model.score(test, corpus.test_labels), seconds], len(_SEEDS))
    cells = [
        (name, f"{accuracy:.1%}", f"{seconds:.1f} s", f"{seconds / results[0, 1]:.1f} ×")
        for name, (accuracy, seconds) in zip(models, results, strict=True)
    ]
    return [table(("Model", "Accuracy", "Training", "Beside the first"), cells)]
