"""A CRF's losses and their gradients on a padded batch, beside a recursion written in torch."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.graphs.races import Row, checked_error, race, race_table
from benchmarks.inputs import require
from benchmarks.report import machine
from cardinf.graph import FactorGraph

_N_ROWS, _LONGEST = 32, 50


def _races(n_tags: int) -> list[Row]:
    torch, ct, r = require("torch"), require("cardinf.torch"), np.random.default_rng(0)
    is_real = torch.tensor(np.arange(_LONGEST) < r.integers(5, _LONGEST + 1, (_N_ROWS, 1)))
    tags = torch.tensor(r.integers(n_tags, size=is_real.shape))
    shapes = (_N_ROWS, _LONGEST, n_tags), (n_tags, n_tags)
    leaves = scores, moves = [torch.tensor(r.normal(size=x), requires_grad=True) for x in shapes]
    g, pairs = FactorGraph(), [*itertools.pairwise(range(_LONGEST))]
    words = g.add_categorical(range(_LONGEST), np.zeros(n_tags + 1))
    steps = g.add_tables(pairs, np.zeros((n_tags + 1, n_tags + 1)))
    padded, pad = tags.where(is_real, n_tags), torch.nn.functional.pad

    def parameters() -> dict[Any, Any]:
        is_allowed = is_real[..., None] == (torch.arange(n_tags + 1) < n_tags)
        return {
            words: pad(scores, (0, 1)).where(is_allowed, -np.inf),
            steps: pad(moves, (0, 1) * 2),
        }

    def log_z() -> Any:
        sums = scores[:, 0]
        for t in range(1, _LONGEST):
            following = (sums[:, :, None] + moves).logsumexp(1) + scores[:, t]
            sums = following.where(is_real[:, t, None], sums)
        return sums.logsumexp(1).sum()

    def likelihood() -> Any:
        given = parameters()
        return (ct.log_partition(g, given) - ct.log_score(g, padded, given)).sum()

    def plain_likelihood() -> Any:
        own = scores.gather(2, tags[..., None])[is_real].sum()
        return log_z() - own - moves[tags[:, :-1], tags[:, 1:]][is_real[:, 1:]].sum()

    def by_tag(marginals: Any) -> Any:
        return -marginals.gather(2, tags[..., None])[is_real].log().sum()

    def raced(work: str, *losses: Callable[[], Any]) -> list[Row]:
        ours, theirs = (lambda f=f: torch.autograd.grad(f(), leaves) for f in losses)
        error = max(
            checked_error(a.numpy(), b.numpy(), 1e-9) for a, b in zip(ours(), theirs(), strict=True)
        )
        return race(f"{work}, {n_tags} tags", ours, error, {"torch": theirs})

    return raced("Log-likelihood", likelihood, plain_likelihood) + raced(
        "Log of the marginals",
        lambda: by_tag(ct.marginals(g, parameters())),
        lambda: by_tag(torch.autograd.grad(log_z(), scores, create_graph=True)[0]),
    )


def tagging() -> list[str]:
    """A loss and its gradient for 32 sequences of 5 to 50 items."""
    require("torch").set_num_threads(1)
    return [race_table([*_races(5), *_races(40)]), machine(["torch"])]
