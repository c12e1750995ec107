"""The distribution."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch._dynamo.eval_frame import TorchPatcher
from torch.autograd import forward_ad
from torch.distributions import Distribution, constraints, register_kl

from .. import _checks
from .._adapters import edges
from .._adapters.base import Adapter
from .._adapters.operands import LENIENT, STRICT, TRAINING, Backend, Operands, Request, TorchMethod
from .._adapters.queries import QUERIES
from .._potentials import labels_for
from . import _direct, _ops, _tensors


def _adopt(value: Any) -> Any:
    """Lists and NumPy arrays as tensors while compiling, when their values cannot be read."""
    if isinstance(value, Tensor) or not torch.compiler.is_compiling():
        return value
    return torch.as_tensor(value if isinstance(value, np.ndarray) else np.array(value))


@torch.compiler.assume_constant_result
def _validates_by_default() -> bool:
    """torch's own default, except that a call of `torch.compile` does not switch it off."""
    return bool(Distribution._validate_args or TorchPatcher.patch.cache_info().currsize)


def strictness(validate_args: bool | None, *, passes_overflow: bool) -> int:
    """Which bad rows raise."""
    if validate_args is not None:
        return STRICT if validate_args else LENIENT
    return LENIENT if not _validates_by_default() else TRAINING if passes_overflow else STRICT


def as_floats(value: Any, name: str) -> Tensor:
    """Real numbers of any kind as a floating-point tensor."""
    if not isinstance(value := _adopt(value), Tensor):
        array = _checks.as_real_array(value, name)
        value = torch.from_numpy(array.astype(_checks.result_dtype(array)))
    if value.is_complex():
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}; convert it to float")
    floats: Tensor = value if value.is_floating_point() else value.to(torch.get_default_dtype())
    return floats


class Cardinality(Distribution, Adapter[Tensor]):
    """p(h) ∝ exp(logits·h + f(Σh)), as a `torch.distributions.Distribution`.

    It has the queries of `cardinf.Cardinality`. Results have the dtype and device of the logits,
    and half precision is computed in float32. Under autocast, log-probabilities, log Z, marginal
    logits, the entropy and the divergence are also returned in float32.

    Parameters
    ----------
    logits : Tensor of shape (..., n)
        -inf fixes a unit off, and +inf on.
    potential : Bounds, Tensor or array_like of shape (..., n + 1), callable or None
        Bounds may hold tensors, and a table may require gradients. A callable gets the counts as
        a float64 tensor.
    method : {"auto", "chain", "tensor", "triton"}
        "tensor" computes in torch's own operations, on the logits' device, and "triton" in fused
        GPU kernels wherever they can. "auto" takes the first that serves of "triton" on a GPU,
        "tensor" off the CPU or for export, and the kernels of `cardinf.Cardinality`.
    validate_args : bool, optional
        If false, a bad row raises nothing. One with no allowed state gives zero marginals and
        gradients, and NaN stays within its row. If true, they all raise. By default they do too,
        but a row that has overflowed gives NaN under autocast, on a device, or when compiled.

    Attributes
    ----------
    potential : Bounds, Tensor or None
        The potential, with a callable replaced by its table.
    batch_shape, event_shape : torch.Size
        As for any distribution; the second is ``(n,)``.

    Examples
    --------
    >>> import cardinf as ci
    >>> logits = torch.tensor([0.0, 0.0, -torch.inf], requires_grad=True)
    >>> Cardinality(logits, ci.exactly(1)).marginals()[0].backward()
    >>> logits.grad.abs()
    tensor([0.2500, 0.2500, 0.0000])
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"logits": constraints.real_vector}
    support = constraints.independent(constraints.boolean, 1)
    _methods = *Adapter._methods, "triton"
    _odds: "Tensor | None" = None  # see `edges`
    # `Distribution` comes first among the bases, or Pyro's mixin would hide its shapes.
    entropy, __repr__ = Adapter.entropy, Adapter.__repr__

    def __init__(
        self,
        logits: Any,
        potential: Any = None,
        *,
        method: TorchMethod = "auto",
        validate_args: bool | None = None,
    ) -> None:
        self._set_up(as_floats(logits, "logits"), potential, method, labels_for(logits, potential))
        self._dtype, self._is_autocast = (
            self.logits.dtype,
            _ops.is_autocast(self.logits.device),
        )
        self.potential = potential if self._operands.table is None else self._operands.table
        shapes = torch.Size(self._batch_shape_with()), self.logits.shape[-1:]
        Distribution.__init__(self, *shapes, validate_args=False)
        # A failed assertion leaves a GPU unusable, which is too harsh for an overflow.
        is_readable = _tensors.is_readable(self.logits)
        self._strict = strictness(
            validate_args, passes_overflow=self._is_autocast or not is_readable
        )
        self._strict_in_autocast = strictness(validate_args, passes_overflow=True)
        self._validate_args = self._strict != LENIENT
        if self._strict == STRICT and is_readable:  # or the queries raise
            self._check_values()

    @classmethod
    def from_probabilities(cls, p: Any, potential: Any = None, **options: Any) -> Self:
        """``Cardinality(logit(p), potential)``, for independent units with probabilities `p`.

        Parameters
        ----------
        p : Tensor of shape (..., n)
            In [0, 1]; 0 and 1 fix a unit.
        potential, **options
            As for `Cardinality`.

        Returns
        -------
        Cardinality
        """
        source, p = p, as_floats(p, "p")
        logits, odds = edges.logits_and_odds(torch, p, _ops.widened(p))
        distribution = cls._labelled_like(source, logits, potential, **options)
        distribution._dtype = p.dtype
        is_varied = p.requires_grad or forward_ad._current_level >= 0
        if is_varied and (not _tensors.is_readable(p) or torch._is_any_true(logits.isinf())):
            distribution._odds = odds
        return distribution

    @property
    def mean(self) -> Tensor:
        """The marginals."""
        return self.marginals()

    @property
    def variance(self) -> Tensor:
        """The variance of each unit."""
        marginals = self.marginals()
        return marginals * (1 - marginals)

    @property
    def mode(self) -> Tensor:
        """A most probable state. Ties go to the lower count, then the lower index."""
        return self._ask("mode")

    def log_prob(self, value: Any) -> Tensor:
        """log p(value); -inf for a forbidden state.

        Parameters
        ----------
        value : Tensor of shape (..., n)
            Zeros and ones.

        Returns
        -------
        Tensor of shape (...)
        """
        return Adapter.log_prob(self, value)

    @functools.wraps(Adapter.count_log_prob)
    def count_log_prob(self, event: Any) -> Tensor:
        found = None
        is_bare = self._odds is None and not self._labels and self._dtype == self.logits.dtype
        if self.potential is None and is_bare:
            general = functools.partial(_count_log_prob, event)
            found = _direct.count_loss(self.logits, event, self._method, general)
        return Adapter.count_log_prob(self, event) if found is None else found

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw exact, independent states, which follow `torch.manual_seed`.

        Parameters
        ----------
        sample_shape : tuple of int
            How many draws of each row.

        Returns
        -------
        Tensor of shape ``sample_shape + (..., n)``
        """
        shape = tuple(sample_shape) if isinstance(sample_shape, Sequence) else (sample_shape,)
        if any(length < 0 for length in shape):
            raise ValueError(f"sample_shape must hold counts of draws, not {sample_shape!r}")
        return self._shape_draws(self._ask("sample", None, math.prod(shape)), shape)

    def sample_straight_through(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Exact draws whose gradient is that of the marginals.

        Parameters
        ----------
        sample_shape : tuple of int
            How many draws of each row.

        Returns
        -------
        Tensor of shape ``sample_shape + (..., n)``

        References
        ----------
        K. Ahmed et al., "SIMPLE: a gradient estimator for k-subset sampling", 2023.
        """
        marginals = self.marginals()
        return self.sample(sample_shape) + (marginals - marginals.detach())

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """The same distribution over a larger batch, without copying.

        Parameters
        ----------
        batch_shape : tuple of int
            The present one must broadcast to it.
        _instance : Cardinality, optional
            For subclasses, as in `torch.distributions`.

        Returns
        -------
        Cardinality
        """
        expanded: Self = copy.copy(self) if _instance is None else _instance
        expanded.__dict__ = self.__dict__ | expanded.__dict__
        logits = self.logits.expand(*batch_shape, self._n)
        expanded._operands = self._operands._replace(logits=logits)
        expanded._batch_shape = torch.Size(expanded._batch_shape_with())
        return expanded

    @property
    def _backend(self) -> Backend:  # type: ignore[override]
        return _ops.backend(Request("", self._method, LENIENT, 0, self._most))

    def _is_native(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def _convert(self, value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            value = torch.tensor(value if isinstance(value, list) else value.copy())
        if self.logits.device.type == "mps" and value.dtype == torch.float64:  # it has none
            value = value.float()
        moved: Tensor = value.to(self.logits.device)
        return moved

    def _adopt(self, value: Any) -> Any:
        return _adopt(value)

    def _integers(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value.to(self.logits.device, torch.int64)
        return torch.full((), value, dtype=torch.int64, device=self.logits.device)

    def _convert_index(self, index: Any) -> Any:
        if not torch.compiler.is_compiling():
            return super()._convert_index(index)
        units = torch.arange(self._n, device=self.logits.device)
        return units if index is None else units[index].reshape(-1)

    def _counts_for_callable(self, n: int) -> Tensor:
        device = self.logits.device
        return torch.arange(n + 1, dtype=_tensors.widest_dtype(device), device=device)

    def _ask(self, name: str, argument: Any = None, size: int = 0) -> Tensor:
        is_autocast = self._is_autocast or _ops.is_autocast(self.logits.device)
        strict = self._strict_in_autocast if is_autocast else self._strict
        request = Request(name, self._method, strict, size, self._most_for(name))
        result = _ops.ask(request, operands := self._operands.with_argument(argument))
        if not (is_autocast and QUERIES[name].is_log):
            result = result.to(self._dtype)
        if name == "marginals":  # it changes no value, and stops the gradient at both ends
            result = torch.nn.functional.hardtanh(result, 0.0, 1.0)
        if self._odds is None or name not in edges.QUERIES_WITH_EDGES:
            return result
        parts = (None if part is None else _ops.widened(part.detach()) for part in operands)
        term: Tensor = edges.edge_term(self._backend, name, Operands(*parts), self._odds)
        return result + term.to(result.dtype)

    def _check_values(self) -> None:
        logits, table = self._operands[:2]
        # A sum is the quickest test, but is NaN for infinities of both signs too.
        if torch._is_any_true(logits.detach().sum().isnan()) and torch._is_any_true(logits.isnan()):
            raise ValueError(
                "logits contain NaN; to switch a unit off use -inf, and to let NaN through pass "
                "validate_args=False"
            )
        if table is not None and not torch._is_all_true(table < torch.inf):
            raise ValueError("potential holds NaN or +inf; f must be finite, or -inf to forbid")


def _count_log_prob(event: Any, logits: Tensor) -> Tensor:
    return Adapter.count_log_prob(Cardinality(logits, validate_args=False), event)


@register_kl(Cardinality, Cardinality)
def _(p: Cardinality, q: Cardinality) -> Tensor:
    return p.kl_divergence(q)
