"""The layer."""

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _checks
from .._adapters.operands import LENIENT, STRICT, TorchMethod
from .._potentials import Bounds
from . import _direct, _ops
from ._distribution import Cardinality, as_floats, strictness


class CardinalityLayer(torch.nn.Module):
    """The marginals as a nonlinearity, a sigmoid whose units compete; or a trainable top-k.

    Parameters
    ----------
    potential
        As for `Cardinality`. A `Parameter` or a module is learned; other tensors are buffers.
        Bounds for each row follow the layer to its device.
    dim : int, default=-1
        The axis along which units compete. A potential's batch axes are the remaining ones.
    hard : bool, default=False
        If false, the output is the marginals, which are dense. If true it is zeros and ones: in
        training a state that carries the marginals' gradient, and after `eval()` the mode.
    temperature : float, default=1.0
        The logits are divided by it. It can be set between steps.
    sample : bool, default=True
        With `hard`, whether the state in training is an exact draw, or else the mode.
    method, validate_args
        As for `Cardinality`. By default a row that has overflowed always gives NaN.

    References
    ----------
    K. Swersky et al., "Cardinality restricted Boltzmann machines", 2012.

    K. Ahmed et al., "SIMPLE: a gradient estimator for k-subset sampling", 2023.

    Examples
    --------
    >>> import cardinf as ci
    >>> CardinalityLayer(ci.exactly(1))(torch.zeros(4))
    tensor([0.2500, 0.2500, 0.2500, 0.2500])
    >>> CardinalityLayer(ci.exactly(2), hard=True).eval()(torch.tensor([0.1, 3.0, -1.0, 2.0]))
    tensor([0., 1., 0., 1.])
    """

    _moved_bounds: tuple[Any, Any] = None, None  # as they were given, and on a device
    _temperature, sample = 1.0, True

    def __init__(
        self,
        potential: Any = None,
        *,
        dim: int = -1,
        hard: bool = False,
        temperature: float = 1.0,
        sample: bool = True,
        method: TorchMethod = "auto",
        validate_args: bool | None = None,
    ) -> None:
        super().__init__()
        _checks.check_choice(method, "method", *Cardinality._methods)
        self.dim, self.hard = operator.index(dim), hard
        self.temperature, self.sample = temperature, sample
        self.method, self.validate_args = method, validate_args
        if isinstance(potential, Tensor) and not isinstance(potential, torch.nn.Parameter):
            self.register_buffer("potential", potential)
        else:
            self.potential: Any = potential

    @property
    def temperature(self) -> float:
        """What the logits are divided by."""
        return self._temperature

    @temperature.setter
    def temperature(self, value: float) -> None:
        if not isinstance(value, numbers.Real) or not 0 < value < math.inf:
            raise ValueError(
                f"temperature must be a positive, finite number, not {value!r}; for the top k use "
                f"hard=True, and to learn a temperature divide the logits by it yourself"
            )
        self._temperature = float(value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Bounds are copied from those given, since `to_empty` would wipe buffers."""
        if isinstance(self.potential, Bounds):
            given, moved = self._moved_bounds
            given = given if self.potential is moved else self.potential
            ends: list[Any] = [self.potential.low, self.potential.high]
            now = next((end.device for end in ends if isinstance(end, Tensor)), "cpu")
            device = fn(torch.empty(0, dtype=torch.int64, device=now)).device
            self.potential = _on_device(given, device)
            self._moved_bounds = given, self.potential
        return super()._apply(fn, recurse)

    def forward(self, logits: Tensor, potential: Any = None) -> Tensor:
        """The marginals, or with `hard` a state.

        Parameters
        ----------
        logits : Tensor
            With the units along `dim`.
        potential : optional
            In place of the layer's own, for this call.

        Returns
        -------
        Tensor
            Of the same shape as `logits`.
        """
        potential = self.potential if potential is None else potential
        logits = _moved(as_floats(logits, "logits"), self.dim, -1)
        name = "sample" if self.sample and self.training else "mode"
        name, has_gradient = name if self.hard else "marginals", self.training or not self.hard
        options = potential, self._temperature, self.method
        strict = strictness(self.validate_args, passes_overflow=True)
        marginals = functools.partial(_marginals, *options) if has_gradient else None
        if (output := _direct.layer(name, logits, *options, strict, marginals)) is None:
            d = _distribution(*options, strict, logits)
            output = d.sample() if name == "sample" else d._ask(name)
            if self.hard and self.training:
                output = output + ((means := d.marginals()) - means.detach())
        # From the end, since a potential may add batch axes in front.
        return _moved(output, -1, self.dim - logits.ndim if self.dim >= 0 else self.dim)

    def route(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The k units that are chosen under ``exactly(k)``, and the layer's output for them.

        With `hard` they are the state's ones. Otherwise they are the k largest logits, and their
        weights are their marginals. A row with no allowed state or with NaN, if it raises nothing,
        gets any k units, and weights of 0 or NaN.

        Parameters
        ----------
        logits : Tensor
            With the units along `dim`.

        Returns
        -------
        indices, weights : Tensor
            With k along `dim`, from the largest logit down. The weights carry the gradient.

        Examples
        --------
        >>> import cardinf as ci
        >>> CardinalityLayer(ci.exactly(2)).route(torch.tensor([1.0, 7.0, 2.0]).log())
        (tensor([1, 2]), tensor([0.9130, 0.6957]))
        """
        bounds = self.potential
        ends = (bounds.low, bounds.high) if isinstance(bounds, Bounds) else (None, None)
        if not isinstance(ends[0], int) or not isinstance(ends[1], int) or ends[0] != ends[1]:
            raise ValueError(
                "route needs a layer made with exactly(k), for one integer k; under any other "
                "potential, call the layer and read its output"
            )
        output, scores = self(logits := as_floats(logits, "logits")), logits.detach()
        if not 0 <= ends[0] <= logits.shape[self.dim]:
            raise ValueError(f"route cannot choose {ends[0]} of {logits.shape[self.dim]} units")
        if self.hard:
            scores = torch.where(output > 0, scores, -math.inf)
        indices = scores.topk(ends[0], self.dim).indices
        return indices, output.gather(self.dim, indices)

    def extra_repr(self) -> str:
        """The potential, if it is bounds, and the options that are not the defaults."""
        parts = [repr(self.potential)] if isinstance(self.potential, Bounds) else []
        defaults = {"dim": -1, "hard": False, "temperature": 1, "sample": True}
        changed = [name for name, value in defaults.items() if getattr(self, name) != value]
        return ", ".join(parts + [f"{name}={getattr(self, name)}" for name in changed])


def _distribution(
    potential: Any, temperature: float, method: TorchMethod, strict: int, logits: Tensor
) -> Cardinality:
    scaled = logits if temperature == 1 else _ops.widened(logits) / temperature
    d = Cardinality(scaled, potential, method=method, validate_args=strict == STRICT)
    d._strict, d._strict_in_autocast, d._dtype = strict, strict, logits.dtype
    return d


def _marginals(potential: Any, temperature: float, method: TorchMethod, logits: Tensor) -> Tensor:
    return _distribution(potential, temperature, method, LENIENT, logits).marginals()


def _on_device(bounds: Bounds, device: Any) -> Bounds:
    ends = [
        torch.tensor(end) if isinstance(end, np.ndarray) else end
        for end in (bounds.low, bounds.high)
    ]
    return Bounds(*(end.to(device) if isinstance(end, Tensor) else end for end in ends))


def _moved(tensor: Tensor, source: int, target: int) -> Tensor:
    return tensor if source == target else tensor.movedim(source, target)
