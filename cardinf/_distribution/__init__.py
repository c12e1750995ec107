"""The public class: its `parameters`, and its `queries`."""

from .parameters import Method
from .queries import Cardinality, RngLike

__all__ = ["Cardinality", "Method", "RngLike"]
