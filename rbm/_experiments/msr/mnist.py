"""MSR paper, Table 1: each regulariser on MNIST, clean and noisy."""

from collections.abc import Sequence

from ..runner.data import IMAGE_NOISES
from ..runner.steps import evaluate_all
from ..runner.store import Json
from ..runner.study import Study
from ..runner.tables import error_table
from . import protocol

PENALTIES = protocol.regularisers(l1=1e-4, l2=1e-4, alpha=0.7)
PUBLISHED = {
    "None": (1.11, 1.39, 87.61, 16.46),
    "L2": (1.07, 1.20, 79.86, 16.24),
    "L1": (1.11, 1.21, 2.82, 12.83),
    "Elastic net": (1.16, 1.24, 3.37, 13.17),
    "MSR": (1.05, 1.13, 2.89, 12.44),
}

# The last is not the paper's text, but the reading that comes nearest to its figures.
NOISES = *IMAGE_NOISES, "random 1%"

_WIDTHS = 500, 500, 2000


def network(study: Study, penalties: Sequence[protocol.Penalty], init_bias: str = "zeros") -> Json:
    """784-500-500-2000-10, with a penalty for each layer."""
    pairs = zip(_WIDTHS, penalties, strict=True)
    return {
        "data": {"name": "mnist", "n_rows": study.n_rows},
        "layers": [protocol.layer(study, *pair) | {"init_bias": init_bias} for pair in pairs],
        "fine_tuning": protocol.fine_tuning(
            study, learning_rate=0.001, n_iter=25, n_iter_no_change=5
        ),
        "seed": 0,
    }


def choose_penalties(study: Study, names: Sequence[str]) -> dict[str, protocol.Penalty]:
    """The values for these regularisers."""
    published = {name: PENALTIES[name] for name in names}
    return protocol.choose_penalties(
        study, published, lambda penalty: network(study, [penalty] * 3)
    )


def run(study: Study) -> Json:
    """The paper's rows, and one more that starts from the library's default biases."""
    penalties = choose_penalties(study, list(PENALTIES))
    networks = {name: network(study, [penalty] * 3) for name, penalty in penalties.items()}
    networks["None, log-odds biases"] = network(study, [protocol.Penalty()] * 3, "log_odds")
    return evaluate_all(study, networks, NOISES) | protocol.describe(penalties)


def report(result: Json) -> str:
    """Test errors."""
    return error_table("MNIST, % error", result, PUBLISHED)
