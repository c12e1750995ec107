"""Beyond the papers: a bound on the count and masks together, on USPS and MNIST basic."""

from . import carbm, msr_mnist, msr_usps
from .data import IMAGE_NOISES
from .steps import evaluate_all
from .store import Json
from .study import Study
from .tables import error_table

_RATE, _USPS_ROWS = 0.05, 7291


def run(study: Study) -> Json:
    """The poster's networks, with and without the MSR paper's penalty for such digits."""
    usps = {"name": "usps", "n_rows": study.n_rows}
    networks: dict[str, Json] = {}
    for model in "RBM", "CaRBM":
        for plain, penalties in [
            (carbm.network(study, usps, _USPS_ROWS, model, _RATE), msr_usps.PENALTIES),
            (carbm.task_network(study, "basic", model, _RATE), msr_mnist.PENALTIES),
        ]:
            masked = plain | {"layers": [plain["layers"][0] | penalties["MSR"]._asdict()]}
            rows = networks.setdefault(carbm.label(plain["data"]), {})
            rows |= {model: plain, f"{model} with MSR": masked}
    return {
        name: evaluate_all(study, rows, IMAGE_NOISES, study.n_seeds)
        for name, rows in networks.items()
    }


def report(result: Json) -> str:
    """Test errors."""
    return "\n\n".join(error_table(f"{name}, % error", part, {}) for name, part in result.items())
