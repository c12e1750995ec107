"""The demo: a CaRBM on scikit-learn's bundled handwritten digits."""

from pathlib import Path

import numpy as np
from scipy.ndimage import zoom
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from ._estimators.machines.presets import CaRBM
from ._linalg.arrays import Array
from .inspection import activity
from .plots import _pyplot

_N_UNITS, _K, _N_EPOCHS = 100, 10, 40
_CAPTION = (
    f"The model has never seen the digits in the top row. It describes each with at most {_K} of "
    f"its {_N_UNITS} hidden units,\nand draws the digit again from those alone. It has worked if "
    "the codes are mostly white, the third row\nmatches the first, and most of the last row, which "
    "the model made up, looks like handwriting."
)


def run_demo(picture: Path) -> None:
    """Train, report how good and how sparse the features are, and draw what the model does."""
    images, labels = load_digits(return_X_y=True)
    # The scans are 8 × 8 and grey. Enlarged and sharpened, they are easier to read.
    enlarged = zoom(images.reshape(-1, 8, 8) / 16, (1, 2, 2), grid_mode=True, mode="grid-constant")
    pixels = np.clip(2.5 * enlarged - 0.7, 0, 1).reshape(len(images), -1).astype(np.float32)
    train, test, train_labels, test_labels = train_test_split(
        pixels, labels, test_size=0.25, stratify=labels, random_state=0
    )
    print(
        f"Training a cardinality RBM on {len(train):,} handwritten digits: "
        f"{_N_UNITS} hidden units, at most {_K} on.",
        flush=True,
    )
    model = CaRBM(_N_UNITS, k=_K, persistent=True, n_iter=_N_EPOCHS, verbose=1, random_state=0)
    train_features, features = model.fit_transform(train), model.transform(test)

    # Larger inputs mean a tenth of the penalty, whose argument scikit-learn 1.10 renames.
    classifier, scale = LogisticRegression(max_iter=2000), 10**0.5
    on_features, on_pixels = (
        classifier.fit(scale * seen, train_labels).score(scale * unseen, test_labels)
        for seen, unseen in [(train_features, features), (train, test)]
    )
    use = activity(model, test)
    print(
        f"Held-out accuracy of a linear classifier on {len(test)} digits: "
        f"{on_features:.1%} ({on_pixels:.1%} on pixels)"
    )
    print(
        f"Active units per digit: {use.population.mean():.1f} on average, "
        f"{use.population.max():.1f} at most; {len(use.dead_units)} dead units"
    )
    _draw(model, test[np.unique(test_labels, return_index=True)[1]], picture)


def _draw(model: CaRBM, digits: Array, picture: Path) -> None:
    try:
        figure = _pyplot().figure(figsize=(10, 4.7), layout="constrained")
    except ImportError as error:
        print(f"No picture: {error}")
        return
    codes = model.transform(digits)
    rows = {
        "Unseen\ndigits": digits,
        "Their\nsparse codes": codes,
        "Redrawn\nfrom the codes": model.inverse_transform(codes),
        # A draw has only black and white pixels; its reconstruction shows their chances.
        "Made up\nby the model": model.inverse_transform(model.transform(model.sample(len(codes)))),
    }
    for axes, (title, images) in zip(figure.subplots(4, len(codes)), rows.items(), strict=True):
        axes[0].set_ylabel(title, rotation=0, ha="right", va="center")
        for ax, image in zip(axes, images, strict=True):
            square = image.reshape(round(image.size**0.5), -1)
            ax.imshow(square, "Blues" if images is codes else "gray_r", vmin=0, vmax=1)
            ax.set(xticks=[], yticks=[])
    figure.supxlabel(_CAPTION, size="medium")
    try:
        figure.savefig(picture)
    except (OSError, ValueError) as error:
        raise SystemExit(
            f"Could not save {picture} ({error}); choose another file with --out"
        ) from error
    print(f"Saved digits, their codes, reconstructions and samples to {picture}")
