"""Networks trained with the exact layer, beside the usual way, on real digits.

Each way's learning rate is the best of three on held-out training images, with the first seed. The
figures are on the test images, for three seeds.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import cardinf as ci
from benchmarks.inputs import require
from rbm import datasets
from rbm._experiments.runner.tables import table

_SEEDS, _HELD_OUT, _RATES = (0, 1, 2), 1 / 6, (0.003, 0.01, 0.03)
_EXPERTS, _CHOSEN = 16, 2
_LATENTS, _ACTIVE = 512, 16
_BAG_SIZES, _ITEMS_IN_A_STEP = (16, 256), 1024

Scores = Callable[[Any, Any], list[float]]  # of some images and labels; a higher first is better


def _parts(data: Any) -> list[tuple[Any, Any]]:
    """Centred images and their labels, for training, validation and testing."""
    torch = require("torch")
    torch.set_num_threads(1)
    order = np.random.default_rng(0).permutation(len(data.X_train))
    held, kept = np.split(order, [int(_HELD_OUT * len(order))])
    parts = [(data.X_train[rows], data.y_train[rows]) for rows in (kept, held)]
    mean = parts[0][0].mean(axis=0)
    parts.append((data.X_test, data.y_test))
    return [(torch.tensor(X - mean), torch.tensor(y).long()) for X, y in parts]


def _batches(network: Any, n_rows: int, size: int, n_steps: int, rate: float) -> Iterator[Any]:
    """Random rows for each step of Adam, whose rate falls to 0. The caller finds the gradient."""
    import torch

    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    for step in range(n_steps):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / n_steps)
        optimizer.zero_grad()
        yield torch.randint(n_rows, (size,))
        optimizer.step()
    network.eval().requires_grad_(False)


def _trial(train: Callable[..., Scores], parts: list[Any]) -> tuple[str, Any]:
    """The rate that was chosen, and the scores of each seed."""
    import torch

    def run(seed: int, rate: float) -> Scores:
        torch.manual_seed(seed)
        return train(*parts[0], rate)

    tried = {rate: run(_SEEDS[0], rate) for rate in _RATES}
    best = max(tried, key=lambda rate: tried[rate](*parts[1])[0])
    models = [tried[best], *(run(seed, best) for seed in _SEEDS[1:])]
    return str(best), np.array([model(*parts[2]) for model in models]).T


def _spread(values: Any, form: str) -> str:
    return f"{values.mean():{form}} ({values.min():{form}} to {values.max():{form}})"


def _mixture(options: dict | None, X: Any, y: Any, rate: float) -> Scores:
    import torch
    from torch import nn

    from cardinf.torch import CardinalityLayer

    layer = CardinalityLayer(ci.exactly(_CHOSEN), **options or {})
    router, experts = nn.Linear(X.shape[1], _EXPERTS), nn.Linear(X.shape[1], _EXPERTS * 10)

    def predict(X: Any) -> tuple[Any, Any]:
        if options is None:
            weights, indices = router(X).softmax(-1).topk(_CHOSEN)
        else:
            indices, weights = layer.route(router(X))
        answers = experts(X).unflatten(1, (_EXPERTS, 10)).take_along_dim(indices[..., None], 1)
        return (weights[..., None] * answers).sum(1), indices

    def scores(X: Any, y: Any) -> list[float]:
        logits, indices = predict(X)
        busiest = torch.bincount(indices.ravel()).max() / len(X)
        return [(logits.argmax(1) == y).float().mean().item(), busiest.item()]

    for rows in _batches(nn.ModuleList([router, experts, layer]), len(X), 128, 1000, rate):
        nn.functional.cross_entropy(predict(X[rows])[0], y[rows]).backward()
    return scores


def routing() -> list[str]:
    """A mixture of linear experts on USPS, of which only the chosen ones get a gradient."""
    parts, rows = _parts(datasets.fetch_usps()), []
    for name, options in {
        "`softmax` with `topk`": None,
        "`route`": {},
        "`route`, `hard=True`": {"hard": True},
        "`route`, `hard=True, sample=False`": {"hard": True, "sample": False},
    }.items():
        chosen, (accuracy, busiest) = _trial(partial(_mixture, options), parts)
        rows.append((name, _spread(accuracy, ".1%"), _spread(busiest, ".0%"), chosen))
    return [table(("Router", "Accuracy", "Digits sent to the busiest expert", "Rate"), rows)]


def _autoencoder(options: dict | None, X: Any, _: Any, rate: float) -> Scores:
    import torch
    from torch import nn

    from cardinf.torch import CardinalityLayer

    layer = CardinalityLayer(ci.exactly(_ACTIVE), hard=True, **options or {})
    encoder, decoder = nn.Linear(X.shape[1], _LATENTS), nn.Linear(_LATENTS, X.shape[1])

    def code(X: Any) -> Any:
        z = encoder(X)
        if options is not None:
            return z * layer(z)
        values, indices = z.topk(_ACTIVE)
        return torch.zeros_like(z).scatter(1, indices, values)

    def scores(X: Any, _: Any) -> list[float]:
        unexplained = (decoder(z := code(X)) - X).square().mean() / X.var(0).mean()
        return [-unexplained.item(), (z == 0).all(0).float().mean().item()]

    for rows in _batches(nn.ModuleList([encoder, decoder, layer]), len(X), 64, 1500, rate):
        (decoder(code(X[rows])) - X[rows]).square().mean().backward()
    return scores


def autoencoder() -> list[str]:
    """A k-sparse autoencoder on USPS."""
    parts, rows = _parts(datasets.fetch_usps()), []
    for name, options in {
        "Plain `topk`": None,
        "`hard=True`": {},
        "`hard=True, temperature=0.1`": {"temperature": 0.1},
        "`hard=True, sample=False`": {"sample": False},
        "`hard=True, sample=False, temperature=0.1`": {"sample": False, "temperature": 0.1},
    }.items():
        chosen, (error, dead) = _trial(partial(_autoencoder, options), parts)
        rows.append((name, _spread(-error, ".3f"), _spread(dead, ".0%"), chosen))
    return [
        table(("Gate", "Unexplained variance", "Latents that no test digit uses", "Rate"), rows)
    ]


def _proportion_loss(scores: Any, counts: Any) -> Any:
    means = scores.log_softmax(-1).logsumexp(1) - np.log(scores.shape[1])
    return -(counts * means).sum(-1).mean()


def _count_loss(scores: Any, counts: Any) -> Any:
    import torch

    from cardinf.torch import Cardinality

    others = scores[..., None, :].masked_fill(torch.eye(10, dtype=torch.bool), -torch.inf)
    logits = (scores - others.logsumexp(-1)).mT
    return -Cardinality(logits).count_log_prob(ci.exactly(counts)).sum(-1).mean()


def _from_bags(loss: Any, size: int, X: Any, y: Any, rate: float) -> Scores:
    from torch import nn

    n_bags, network = len(X) // size, nn.Linear(X.shape[1], 10)
    bags = X[: n_bags * size].unflatten(0, (n_bags, size))
    counts = nn.functional.one_hot(y[: n_bags * size]).unflatten(0, (n_bags, size)).sum(1)
    for rows in _batches(network, n_bags, _ITEMS_IN_A_STEP // size, 500, rate):
        loss(network(bags[rows]), counts[rows]).backward()
    return lambda X, y: [(network(X).argmax(1) == y).float().mean().item()]


def proportions() -> list[str]:
    """A linear classifier of MNIST, from nothing but each bag's number of each digit."""
    parts, rows = _parts(datasets.fetch_mnist()), []
    losses = {"Cross-entropy of the proportions": _proportion_loss, "Count loss": _count_loss}
    for name, loss in losses.items():
        cells = []
        for size in _BAG_SIZES:
            chosen, (accuracy,) = _trial(partial(_from_bags, loss, size), parts)
            cells.append(f"{_spread(accuracy, '.1%')}; rate {chosen}")
        rows.append((name, *cells))
    return [table(("Accuracy", *(f"Bags of {size}" for size in _BAG_SIZES)), rows)]
