"""MSR paper, Table 2: MSR in more and more layers, on MNIST."""

from ..runner.steps import evaluate_all
from ..runner.store import Json
from ..runner.study import Study
from ..runner.tables import error_table
from . import mnist, protocol

PUBLISHED = {
    "No layer": mnist.PUBLISHED["None"],
    "The first": (1.14, 1.25, 4.37, 13.08),
    "The first two": (1.09, 1.19, 5.34, 12.73),
    "All three": mnist.PUBLISHED["MSR"],
}


def run(study: Study) -> Json:
    """The first and last rows are those of Table 1."""
    penalties = mnist.choose_penalties(study, ["MSR"])
    networks = {
        name: mnist.network(study, [penalties["MSR"]] * depth + [protocol.Penalty()] * (3 - depth))
        for depth, name in enumerate(PUBLISHED)
    }
    return evaluate_all(study, networks, mnist.NOISES) | protocol.describe(penalties)


def report(result: Json) -> str:
    """Test errors."""
    return error_table("Layers with MSR, % error", result, PUBLISHED)
