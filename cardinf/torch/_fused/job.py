"""What the kernels are asked."""

from typing import Any, NamedTuple

from ..._adapters.operands import LENIENT

MOST_UNITS = 1 << 20
# "stopped_vjp" is "vjp_in_logits" without the marginals that the logits' dtype rounds to 0 or 1.
GRADIENTS = "vjp_in_logits", "log_vjp_in_logits", "logit_vjp_in_logits", "stopped_vjp"
NAMES = (
    "log_partition",
    "marginals",
    "log_marginals",
    "marginal_logits",
    "mode",
    "sample",
    *GRADIENTS,
)


class Job(NamedTuple):
    """A query of logits / temperature, on tensors of one batch shape and device."""

    name: str
    logits: Any  # float32, float16 or bfloat16
    low: Any  # an integer, or one for each row
    high: Any  # the same; or None if `low` holds pairs, as `Operands.bounds` does
    argument: Any = None  # the cotangent; or one seed, as a tensor
    temperature: float = 1.0
    strict: int = LENIENT
    size: int = 0  # how many draws
