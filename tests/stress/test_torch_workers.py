"""The library inside the workers of a `DataLoader`, started after the parent has used it."""

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import cardinf as ci
from cardinf.torch import Cardinality
from tests.stress.children import PATIENCE
from tests.stress.workloads import LOGITS, answers, assert_same


class Answers(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, seed):
        logits = torch.tensor(LOGITS, requires_grad=True)
        d = Cardinality(logits, ci.at_most(9))
        d.marginals()[:, seed].sum().backward()
        return [*answers(seed), logits.grad], d.sample()


@pytest.mark.filterwarnings("ignore:This DataLoader will create")  # more workers than cores
@pytest.mark.filterwarnings("ignore:os.fork")  # JAX says so once any test has started it
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_agree_with_the_parent_and_draw_apart(start, threads):
    threads(3)
    items = Answers()
    want = [items[seed][0] for seed in range(len(items))]
    loader = DataLoader(
        items, batch_size=None, num_workers=2, multiprocessing_context=start, timeout=PATIENCE
    )
    results, draws = zip(*loader, strict=True)
    for got, wanted in zip(results, want, strict=True):
        assert_same(got, wanted)
    assert len({draw.numpy().tobytes() for draw in draws}) == len(items)
