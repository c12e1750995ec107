"""The estimators' defaults on small data and on text, beside scikit-learn's."""

import numpy as np
from sklearn import datasets
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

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
