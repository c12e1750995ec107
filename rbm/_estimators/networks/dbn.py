"""The deep belief network."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from cardinf._runtime.floats import ignoring_float_errors

from ..._linalg.arrays import Array, check_size
from ..checks import Seed, Steps, check_training_rows, make_generator
from ..machines.layer import Layer
from ..machines.rbm import RBM
from .stack import Stack


class DBN(Stack):
    """A stack of machines, each trained on the hidden means of the one below (Hinton et al. 2006).

    Parameters
    ----------
    layers : list of RBM, SpRBM, MSRRBM or CaRBM
        From the bottom up. They are cloned, and reached in `set_params` as ``layers__0__k``.
        A fitted one in a `sklearn.frozen.FrozenEstimator` is copied, and not trained again.
    warm_start : bool, default=False
        Let `fit` go on from the trained layers. If training was interrupted, or layers have been
        added, it does what is left. Otherwise each layer runs `n_iter` more epochs.
    verbose : int, default=0
        Show a progress bar for each layer if positive.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the layers that have no seed of their own.

    Attributes
    ----------
    layers_ : list of estimators
        The trained layers. After Ctrl-C or divergence, those whose training had begun.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if the data had any.

    References
    ----------
    G. Hinton, S. Osindero and Y. Teh, "A fast learning algorithm for deep belief nets", 2006.

    Examples
    --------
    >>> X = np.repeat(np.eye(4), 3, axis=1)
    >>> network = DBN([RBM(8), RBM(5)], random_state=0).fit(X)
    >>> network.transform(X).shape, network.sample(2).shape
    ((4, 5), (2, 12))
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "layers": "no_validation",
        "warm_start": ["boolean"],
        "verbose": ["verbose"],
        "random_state": ["random_state", np.random.Generator],
    }

    def __init__(
        self,
        layers: Sequence[RBM],
        *,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.layers = layers
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None, *, client: Any = None
    ) -> Self:
        """Train the layers from the bottom up.

        Parameters
        ----------
        X, y, sample_weight, client
            As for `RBM.fit`.

        Returns
        -------
        self
        """
        self._validate_params()
        data = check_training_rows(self, X, sample_weight, self._is_warm())
        layers = self._make_layers(self.layers, data, make_generator(self.random_state))
        n_done = self._n_finished if self._is_warm() else 0
        self._pretrain(layers, data, X, client, n_done if n_done < len(layers) else 0)
        return self

    @ignoring_float_errors
    def sample(
        self,
        n_samples: int = 1,
        *,
        n_steps: Steps = "auto",
        n_words: int | None = None,
        random_state: Seed = None,
    ) -> Any:
        """Draw rows: from the top layer as its own `sample` does, and then once down each other.

        Parameters
        ----------
        n_samples, n_steps, n_words, random_state
            As for `RBM.sample`.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        layers = [Layer(model) for model in self.layers_]
        annealer = layers[-1].annealer(n_steps, random_state)
        *lower, top = layers[0].sampler(n_words), *(layer.sampler() for layer in layers[1:])

        def draw(n_rows: int) -> Array:
            check_size("the sample", (n_rows, max(m.width for m in (*lower, top))), "draw fewer")
            states = annealer.sample(top, n_rows)
            for machine in reversed(lower):
                states = machine.sample_visible(states, annealer.rng)
            return states

        return layers[0].checked_draws(draw, n_samples)
