"""The demo: a CaRBM on scikit-learn's bundled handwritten digits."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from ._estimators.presets import CaRBM
from .inspection import activity
from .plots import plot_filters

_N_UNITS, _K = 100, 10


def run_demo(picture: Path) -> None:
    """Train, report how good and how sparse the features are, and save the filters."""
    images, labels = load_digits(return_X_y=True)
    pixels = (images / 16).astype(np.float32)
    train, test, train_labels, test_labels = train_test_split(
        pixels, labels, test_size=0.25, stratify=labels, random_state=0
    )
    print(
        f"Training a CaRBM on {len(train):,} handwritten digits: "
        f"{_N_UNITS} hidden units, at most {_K} on.",
        flush=True,
    )
    model = CaRBM(_N_UNITS, k=_K, n_iter=150, verbose=1, random_state=0).fit(train)

    train_features, features = model.transform(train), model.transform(test)
    classifier = LogisticRegression(C=10, max_iter=2000)
    on_features = classifier.fit(train_features, train_labels).score(features, test_labels)
    on_pixels = classifier.fit(train, train_labels).score(test, test_labels)
    use = activity(model, test)
    print(
        f"Held-out accuracy of a linear classifier on {len(test)} digits: "
        f"{on_features:.1%} ({on_pixels:.1%} on pixels)"
    )
    print(
        f"Active units per digit: {use.population.mean():.1f} on average, "
        f"{use.population.max():.1f} at most; {len(use.dead_units)} dead units"
    )
    _save_filters(model, picture)


def _save_filters(model: CaRBM, picture: Path) -> None:
    try:
        axes = plot_filters(model, (8, 8))
    except ImportError as error:
        print(f"No picture: {error}")
        return
    axes.set_title(f"CaRBM filters: {_N_UNITS} hidden units, at most {_K} on")
    try:
        axes.figure.figure.savefig(picture)
    except (OSError, ValueError) as error:
        raise SystemExit(
            f"Could not save {picture} ({error}); choose another file with --out"
        ) from error
    print(f"Saved the filters to {picture}")
