"""MSR paper, Table 3: each regulariser on USPS, clean and noisy."""

from functools import partial

from ..runner.data import IMAGE_NOISES
from ..runner.steps import evaluate_all
from ..runner.store import Json
from ..runner.study import Study
from ..runner.tables import error_table
from . import protocol

PENALTIES = protocol.regularisers(l1=1e-3, l2=1e-4, alpha=0.6)
PUBLISHED = {
    "None": (5.17, 33.45, 71.08, 28.36),
    "L2": (5.10, 28.26, 62.78, 28.55),
    "L1": (5.24, 27.18, 62.63, 26.75),
    "Elastic net": (5.75, 20.82, 59.00, 24.55),
    "MSR": (5.03, 23.16, 55.64, 24.25),
}

# The last two are not the paper's text, but the readings that come nearest to its figures.
_NOISES = *IMAGE_NOISES, "random 20%", "block 10%"


def network(study: Study, penalty: protocol.Penalty) -> Json:
    """256-300-300-1200-10."""
    return {
        "data": {"name": "usps", "n_rows": study.n_rows},
        "layers": [protocol.layer(study, width, penalty) for width in (300, 300, 1200)],
        "fine_tuning": protocol.fine_tuning(
            study, learning_rate=0.003, n_iter=60, n_iter_no_change=15
        ),
        "seed": 0,
    }


def run(study: Study) -> Json:
    """Three seeds of each."""
    penalties = protocol.choose_penalties(study, PENALTIES, partial(network, study))
    networks = {name: network(study, penalty) for name, penalty in penalties.items()}
    return evaluate_all(study, networks, _NOISES, study.n_seeds) | protocol.describe(penalties)


def report(result: Json) -> str:
    """Test errors."""
    return error_table("USPS, % error", result, PUBLISHED)
