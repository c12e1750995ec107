"""Every array argument gives the same answer in any form, and is left as it was."""

import importlib
import tempfile
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cardinf as ci
from cardinf.graph import FactorGraph
from cardinf.stats import conditional_logit, inclusion_probabilities, poisson_binomial
from rbm import DBN, RBM, CaRBM, DBNClassifier, inspection
from rbm.datasets import add_noise


def read_only(x):
    return np.broadcast_to(x.copy(), x.shape)


def unaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def labelled(x):
    """With labels that run backwards, so that reading by label would show."""
    return (pd.Series if x.ndim == 1 else pd.DataFrame)(x, index=np.arange(len(x))[::-1])


def mapped(x):
    with tempfile.TemporaryFile() as file:
        x.tofile(file)
        return np.memmap(file, x.dtype, "r", shape=x.shape)


FORMS = {
    "plain": np.copy,
    "memory-mapped": mapped,
    "read-only": read_only,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "unaligned": unaligned,
    "Fortran": lambda x: np.array(x, order="F"),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "narrow": lambda x: x.astype({"f": np.float16, "i": np.uint8, "b": bool}[x.dtype.kind]),
    "wide": lambda x: x.astype({"f": np.longdouble, "i": np.uint64, "b": bool}[x.dtype.kind]),
    "integer": lambda x: x.astype(np.int8) if x.dtype.kind == "f" else x.copy(),
    "list": np.ndarray.tolist,
    "pandas": labelled,
    "nullable": lambda x: labelled(x).convert_dtypes(),
}

# Whole numbers, which every dtype holds exactly.
_r = np.random.default_rng(0)
LOGITS, TABLES = _r.integers(-3, 4, (3, 4)) * 1.0, _r.integers(-3, 4, (3, 5)) * 1.0
STATES, COUNTS = np.array([[1.0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 1]]), np.array([3, 0, 2])
DATA, LABELS = (_r.random((12, 4)) < 0.5) * 1.0, np.arange(12) % 3
COVARIATES = _r.integers(-3, 4, (12, 2)) * 1.0
OPTIONS = {"n_iter": 1, "random_state": 0}


def arguments_of(module):
    """Those that `Cardinality` has in every library."""

    def make(*arguments):
        return importlib.import_module(module).Cardinality(*arguments)

    def from_probabilities(p):
        return importlib.import_module(module).Cardinality.from_probabilities(p)

    return {
        f"{module} {name}": entry
        for name, entry in {
            "logits": (LOGITS, lambda x: make(x, TABLES).marginals()),
            "potential": (TABLES, lambda f: make(LOGITS, f).marginals()),
            "callable": (TABLES[0], lambda f: make(LOGITS, lambda _: f).marginals()),
            "bounds": (COUNTS, lambda k: make(LOGITS, ci.at_most(k)).marginals()),
            "p": (STATES, lambda p: from_probabilities(p).marginals()),
            "event": (TABLES > 0, lambda event: make(LOGITS).count_log_prob(event)),
            "h": (STATES, lambda h: make(LOGITS).log_prob(h)),
            "index": (COUNTS, lambda index: make(LOGITS).covariance(index)),
            "cotangent": (LOGITS, lambda g: make(LOGITS, TABLES).marginals_vjp(g)),
        }.items()
    }


GRAPH = {
    "names": np.array([2, 0, 3, 1, 4]),
    "logits": TABLES[1],
    "pairs": np.array([[2, 0], [0, 3]]),
    "weights": LOGITS[1, :2],
    "table's names": np.array([3, 1]),
    "log_table": LOGITS[:2, :2],
    "count's names": np.array([4, 1]),
    "potential": TABLES[0, :3],
}


def graph_marginals(name, value):
    if isinstance(value, pd.Series | pd.DataFrame):  # a graph would match whole numbers as labels
        value = value.set_axis([f"row {label}" for label in value.index])
    g, parts = FactorGraph(), GRAPH | {name: value}
    g.add_variables(parts["names"], parts["logits"])
    g.add_edges(parts["pairs"], parts["weights"])
    g.add_table(parts["table's names"], parts["log_table"])
    g.add_cardinality(parts["count's names"], parts["potential"])
    return g.infer().marginals_array


def machine(components=LOGITS, hidden=LOGITS[:, 0], visible=LOGITS[0], potential=TABLES[0, :4]):
    return CaRBM.from_parameters(components, hidden, visible, potential=potential, **OPTIONS)


def classify(X=DATA, y=LABELS, test=DATA):
    model = DBNClassifier([RBM(3, **OPTIONS)], stopping=None, **OPTIONS | {"n_iter": 20})
    return model.fit(X, y).predict_proba(test)


def regress(y=DATA[:, 3], X=COVARIATES, groups=LABELS, offset=DATA[:, 0]):
    return conditional_logit(y, X, groups, offset=offset).params


ARGUMENTS = {
    **arguments_of("cardinf"),
    **arguments_of("cardinf.dask"),
    **arguments_of("cardinf.jax"),
    **(arguments_of("cardinf.torch") if find_spec("torch") else {}),
    "cardinf low": (COUNTS, lambda low: ci.potential_table(ci.between(low, 3), 4)),
    "cardinf target": (STATES, lambda target: ci.Cardinality.from_marginals(target).logits),
    "cardinf shape": (COUNTS + 1, lambda shape: ci.Cardinality(LOGITS).sample(shape, rng=0)),
    **{f"graph {name}": (x, partial(graph_marginals, name)) for name, x in GRAPH.items()},
    "stats p": (STATES, lambda p: poisson_binomial(p, [1, 2, 3, 4]).mean()),
    "stats weights": (COUNTS, lambda weights: poisson_binomial(0.5, weights).cdf(range(6))),
    "stats sizes": (COUNTS, lambda sizes: inclusion_probabilities(sizes, 1)),
    "stats y": (DATA[:, 3], lambda y: regress(y=y)),
    "stats X": (COVARIATES, lambda X: regress(X=X)),
    "stats groups": (LABELS, lambda groups: regress(groups=groups)),
    "stats offset": (DATA[:, 0], lambda offset: regress(offset=offset)),
    "rbm components": (LOGITS, lambda W: machine(components=W).free_energy(DATA)),
    "rbm intercept_hidden": (LOGITS[:, 0], lambda b: machine(hidden=b).free_energy(DATA)),
    "rbm intercept_visible": (LOGITS[0], lambda a: machine(visible=a).free_energy(DATA)),
    "rbm potential": (TABLES[0, :4], lambda f: machine(potential=f).transform(DATA)),
    "rbm fit": (DATA, lambda X: RBM(3, **OPTIONS).fit(X).components_),
    "rbm partial_fit": (DATA, lambda X: machine().partial_fit(X).components_),
    "rbm transform": (DATA, lambda X: machine().transform(X)),
    "rbm inverse_transform": (DATA[:, :3], lambda H: machine().inverse_transform(H)),
    "rbm score_samples": (DATA, lambda X: machine().score_samples(X, n_terms=2)),
    "rbm log_likelihood": (DATA, lambda X: machine().log_likelihood(X, 0.0)),
    "rbm gibbs": (DATA, lambda v: machine().gibbs(v, clamp=STATES[0] > 0)),
    "rbm gibbs on a row": (STATES[0], lambda v: machine().gibbs(v)),
    "rbm clamp": (DATA > 0, lambda clamp: machine().gibbs(DATA, clamp=clamp)),
    "rbm DBN": (DATA, lambda X: DBN([RBM(3, **OPTIONS), RBM(2, **OPTIONS)]).fit_transform(X)),
    "rbm classifier's X": (DATA, lambda X: classify(X=X, test=X)),
    "rbm classifier's y": (LABELS, lambda y: classify(y=y)),
    "rbm activity": (DATA, lambda X: inspection.activity(machine(), X).lifetime),
    "rbm coherence": (DATA, lambda X: inspection.coherence(machine(), X, 3)),
    "rbm add_noise": (DATA, lambda X: add_noise(X, "block")),
}


@pytest.mark.parametrize(("clean", "call"), ARGUMENTS.values(), ids=ARGUMENTS)
def test_every_form_gives_the_same_answer_and_is_left_alone(clean, call):
    want = np.asarray(call(clean.copy()))
    for name, form in FORMS.items():
        value = form(clean)
        assert_array_equal(np.asarray(call(value)), want, name, strict=True)
        assert_array_equal(np.asarray(value), clean, name)
        assert name != "plain" or value.flags.writeable
