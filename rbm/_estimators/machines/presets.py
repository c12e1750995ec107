"""The papers' models. scikit-learn reads their arguments and defaults from their signatures."""

from functools import partialmethod
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from numpy.typing import ArrayLike
from sklearn.utils._param_validation import Interval

from ..._model.units import CardinalityUnits, Visible
from ..._training.schedules import Schedule
from ..checks import Seed
from .rbm import RBM, Auto


class SpRBM(RBM):
    """An RBM whose hidden units are each on for few examples.

    It has the arguments and methods of `RBM`, with a default of ``sparsity_target=0.1``. Nothing
    bounds the units that one example turns on.

    References
    ----------
    H. Lee, C. Ekanadham and A. Ng, "Sparse deep belief net model for visual area V2", 2007.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.repeat(np.eye(4), 3, axis=1)
    >>> features = SpRBM(8, n_iter=500, random_state=0).fit_transform(X)
    >>> bool(features.mean() < 0.2)
    True
    """

    if not TYPE_CHECKING:  # which cannot follow this, and takes RBM's signature
        __init__ = partialmethod(RBM.__init__, sparsity_target=0.1)


class MSRRBM(RBM):
    """An RBM with mask selective regularisation, which keeps each feature local.

    It has the arguments and methods of `RBM`, with defaults of ``mask_alpha=0.7, l1=1e-4``. Each
    hidden unit chooses the mask that best covers its weights: before the first epoch, and before
    epoch e with chance 1 - e / (n_iter - 1). The correlations take O(n_features²) memory, and at
    most 20,000 features are allowed.

    References
    ----------
    J. Mansanet, A. Albiol, R. Paredes and A. Albiol, "Mask selective regularization for restricted
    Boltzmann machines", 2015.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.repeat(np.eye(4), 2, axis=1)
    >>> MSRRBM(8, mask_alpha=0.4, random_state=0).fit(X).masks_[2].nonzero()
    (array([2, 3]),)
    """

    if not TYPE_CHECKING:  # which cannot follow this, and takes RBM's signature
        __init__ = partialmethod(RBM.__init__, l1=1e-4, mask_alpha=0.7)


class CaRBM(RBM):
    """An RBM whose hidden units compete: the cardinality RBM.

    A potential f(Σh) joins the exponent, and by default allows at most k hidden units on. Hidden
    marginals and samples are exact. It has all the arguments and methods of `RBM`, and the two
    arguments below. Its default of ``sparsity_target="auto"`` keeps units alive.

    Parameters
    ----------
    k : int, optional
        The most hidden units on at once; by default ``max(1, n_components // 10)``.
    potential : cardinf potential, optional
        Any unbatched potential, in place of `k`.

    References
    ----------
    K. Swersky et al., "Cardinality restricted Boltzmann machines", 2012.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.repeat(np.eye(4), 3, axis=1)
    >>> features = CaRBM(8, k=2, random_state=0).fit_transform(X)
    >>> features.shape, bool(features.sum(axis=1).max() <= 2)
    ((4, 8), True)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = RBM._parameter_constraints | {
        "k": [Interval(Integral, 1, None, closed="left"), None],
        "potential": "no_validation",
    }

    def __init__(
        self,
        n_components: int = 256,
        *,
        k: int | None = None,
        potential: Any = None,
        visible: Visible = "bernoulli",
        variance: ArrayLike | Auto = "auto",
        binarize: float | None = None,
        learning_rate: Schedule | Auto = "auto",
        momentum: Schedule | Auto = "auto",
        batch_size: int | Auto = "auto",
        n_iter: int | Auto = "auto",
        gibbs_steps: int = 1,
        persistent: bool | Auto = "auto",
        n_chains: int | Auto = "auto",
        hidden_noise: float | Auto = "auto",
        sample_visible: bool | Auto = "auto",
        center: bool | Auto = "auto",
        l1: float = 0.0,
        l2: float | Auto = "auto",
        l1_step: Literal["prox", "sign"] = "prox",
        mask_alpha: float | None = None,
        sparsity_target: float | Auto | None = "auto",
        sparsity_cost: float = 2.0,
        init: Literal["auto", "random"] = "auto",
        init_scale: float = 0.01,
        init_bias: Literal["log_odds", "zeros"] = "log_odds",
        init_hidden_bias: float = 0.0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        given = locals()
        super().__init__(**{name: given[name] for name in RBM._parameter_constraints})
        self.k = k
        self.potential = potential

    def _hidden_units(self) -> CardinalityUnits:
        return CardinalityUnits.create(self.n_components, self.k, self.potential)

    def _storable_params(self) -> dict[str, Any]:
        params = super()._storable_params()
        if callable(self.potential):
            params["potential"] = self._hidden_units().table
        return params
