"""Data and tiny machines that the tests share."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits

from rbm import RBM, CaRBM
from tests.rbm.oracle import Joint

DIGITS, LABELS = load_digits(return_X_y=True)
DIGITS = DIGITS / 16
FEW = DIGITS[:200]
TEXTBOOK = {"init": "random", "hidden_noise": 1, "sample_visible": False, "center": False}


def parameters_of(model):
    return model.components_, model.intercept_hidden_, model.intercept_visible_


def assert_same_parameters(model, other):
    for part, other_part in zip(parameters_of(model), parameters_of(other), strict=True):
        assert_array_equal(part, other_part)


def model_of(joint, **options):
    options |= {"visible": "gaussian" if joint.gaussian else "bernoulli", "random_state": 0}
    options = {"variance": 1} | options
    if joint.table is None:
        return RBM.from_parameters(joint.W, joint.b, joint.a, **options)
    return CaRBM.from_parameters(joint.W, joint.b, joint.a, potential=joint.table, **options)


def random_joint(n_hidden, n_visible, scale, table=None, gaussian=False, seed=0):
    r = np.random.default_rng(seed)
    shapes = (n_hidden, n_visible), n_hidden, n_visible
    return Joint(*(r.normal(0, scale, shape) for shape in shapes), table, gaussian)


@st.composite
def joints(draw, largest=6.0, binary=False):
    """Machines of any kind with up to four units a layer."""
    n_hidden, n_visible = draw(st.integers(1, 4)), draw(st.integers(1, 4))
    values = st.floats(-largest, largest, width=32, allow_subnormal=False)
    parts = [
        draw(arrays(float, s, elements=values))
        for s in [(n_hidden, n_visible), n_hidden, n_visible]
    ]
    tables = arrays(float, n_hidden + 1, elements=values | st.just(-np.inf))
    table = draw(st.none() | tables.filter(lambda table: np.isfinite(table).any()))
    return Joint(*parts, table, not binary and draw(st.booleans()))
