"""MSR paper, Figures 1 to 5, and what it says of how masks are used."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ... import plots
from ..._estimators.machines.rbm import RBM
from ..runner import data as sources
from ..runner.steps import pretrain_all, stack_of, trained_layers
from ..runner.store import Json, Store
from ..runner.study import Study
from ..runner.tables import panels, table
from . import mnist

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHAPE = 28, 28
_CENTRE, _ALPHAS = 14 * 28 + 14, (0.2, 0.4, 0.6, 0.8)
_PIXELS = [row * 28 + column for row in (7, 14, 21) for column in (6, 10, 14, 18, 22)]
_SMALL_WEIGHT, _LARGE_WEIGHT = 0.01, 1.0


def count_weights(store: Store, **stack: Any) -> Json:
    """The shares of small and of large weights in the first layer."""
    sizes = np.abs(trained_layers(store, **stack)[0].components_)
    return {
        "small": float(np.mean(sizes < _SMALL_WEIGHT)),
        "large": float(np.mean(sizes > _LARGE_WEIGHT)),
    }


def count_masks(store: Store, **stack: Any) -> Json:
    """How the top layer's units have used its masks."""
    model = trained_layers(store, **stack)[-1]
    uses = np.bincount(model.mask_index_)
    return {
        "n_units": model.n_components,
        "n_masks": len(np.unique(model.masks_[model.masks_.any(axis=1)], axis=0)),
        "n_used": int(np.sum(uses > 0)),
        "n_shared": int(np.sum(uses > 1)),
        "most_uses": int(uses.max()),
        "changes": [int(count) for count in model.history_["mask_changes"]],
    }


def run(study: Study) -> Json:
    """On the models of Table 1."""
    first_layers = {name: _stack(study, name, 1) for name in mnist.PENALTIES}
    masked = {f"Layer {depth}": _stack(study, "MSR", depth) for depth in (1, 2, 3)}
    pretrain_all(study, first_layers | masked)
    return {
        "weights": study.run(count_weights, first_layers),
        "masks": study.run(count_masks, masked),
    }


def report(result: Json) -> str:
    """Figure 4 in numbers, and the masks' use."""
    weights = [
        [name, f"{100 * shares['small']:.1f}", f"{100 * shares['large']:.2f}"]
        for name, shares in result["weights"].items()
    ]
    masks = [
        [
            name,
            *map(str, (use["n_units"], use["n_masks"], use["n_masks"] - use["n_used"])),
            *map(str, (use["n_shared"], use["most_uses"])),
            ", ".join(f"{share:.0%}" for share in _change_rates(use)),
        ]
        for name, use in result["masks"].items()
    ]
    sizes = f"% below {_SMALL_WEIGHT:g} in size", f"% above {_LARGE_WEIGHT:g}"
    uses = (
        "Units",
        "Masks",
        "Unused",
        "Shared",
        "Most uses",
        "Changes when free, by fifth of the run",
    )
    return table(["First-layer weights", *sizes], weights) + "\n\n" + table(["MSR", *uses], masks)


def draw(study: Study, result: Json) -> dict[str, "Figure"]:
    """The paper's five figures."""
    stacks = {name: _stack(study, name, 1) for name in mnist.PENALTIES}
    models = {name: trained_layers(study.store, **stack)[0] for name, stack in stacks.items()}
    X = sources.training(stacks["MSR"]["data"]).X
    return {
        "1": _masks_by_alpha(X),
        "2": _example_masks(models["MSR"]),
        "3": _filters(models["MSR"]),
        "4": _weights(models),
        "5": _noises(X[:1]),
    }


def _stack(study: Study, name: str, depth: int) -> Json:
    stack = stack_of(mnist.network(study, [mnist.PENALTIES[name]] * 3))
    return stack | {"layers": stack["layers"][:depth]}


def _change_rates(use: Json) -> list[float]:
    """The share that changed mask, of the units expected to be free to.

    The chance of being free falls to 0 by design, so the bare count would prove nothing.
    """
    chances = np.linspace(1, 0, len(use["changes"]))[1:-1]
    parts = np.array_split(np.array([use["changes"][1:-1], use["n_units"] * chances]), 5, axis=1)
    return [float(changed.sum() / free.sum()) for changed, free in parts]


def _masks_by_alpha(X: Any) -> "Figure":
    figure, axes = panels("Figure 1: the centre pixel's mask", (1, len(_ALPHAS)), (7, 2.4))
    for ax, alpha in zip(axes, _ALPHAS, strict=True):
        _show_mask(ax, RBM(1, n_iter=0, mask_alpha=alpha).fit(X), _CENTRE)
        ax.set_title(f"α = {alpha}")
    return figure


def _example_masks(model: RBM) -> "Figure":
    figure, axes = panels(f"Figure 2: masks at α = {model.mask_alpha}", (3, 5), (7, 4.6))
    for ax, pixel in zip(axes.flat, _PIXELS, strict=True):
        _show_mask(ax, model, pixel)
    return figure


def _filters(model: RBM) -> "Figure":
    figure, ax = panels(
        "Figure 3: the first 25 filters, with their masks in green", (1, 1), (6, 6.3)
    )
    plots.plot_filters(model, _SHAPE, units=slice(25), ax=ax)
    return figure


def _weights(models: dict[str, RBM]) -> "Figure":
    figure, ax = panels("Figure 4: the first layer's weights", (1, 1), (7, 4.2))
    reach = max(float(np.abs(model.components_).max()) for model in models.values())
    for name, model in models.items():
        plots.plot_weights(
            model, ax=ax, label=name, range=(-reach, reach), histtype="step", alpha=1
        )
    return figure


def _noises(image: Any) -> "Figure":
    figure, axes = panels("Figure 5: the kinds of noise", (1, len(sources.IMAGE_NOISES)), (7, 2.4))
    for ax, kind in zip(axes, sources.IMAGE_NOISES, strict=True):
        ax.imshow(sources.corrupt(image, kind).reshape(_SHAPE), "gray")
        ax.set(title=kind, xticks=[], yticks=[])
    return figure


def _show_mask(ax: Any, model: RBM, pixel: int) -> None:
    ax.imshow(model.masks_[pixel].reshape(_SHAPE), "gray", vmin=0, vmax=1)
    ax.plot(pixel % _SHAPE[1], pixel // _SHAPE[1], "r.")
    ax.set(xticks=[], yticks=[])
