"""Damaged files give a sound result or a clear ValueError, under a cap on memory and time.

Each target is fuzzed in a child process. A case is fixed by its number, so a failure replays with

    python -m tests.stress.test_parsers TARGET FIRST_CASE N_CASES
"""

import contextlib
import json
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cardinf as ci
import rbm
from cardinf.graph import FactorGraph, read_uai_evidence
from rbm import DBN, MSRRBM, RBM, CaRBM, DBNClassifier, SpRBM
from rbm._experiments.runner.store import Store
from rbm.datasets._sources import REMOTES, Remote
from tests.cardinf.graph.io import uai
from tests.rbm.datasets.test_fetchers import FETCHERS, FILES
from tests.stress import damage

N_CASES = int(os.environ.get("CARDINF_FUZZ_CASES", "1000"))
MOST_NEW_BYTES, MOST_CPU_SECONDS = 1 << 30, 10
SWOLLEN_EVERY = 100  # they are slow to make
X = pd.DataFrame(np.random.default_rng(0).random((12, 5))).add_prefix("x")


def models():
    """Every class, with every kind of stored value among them."""
    small = {"n_components": 4, "n_iter": 2}
    philox = np.random.Generator(np.random.Philox(0))
    layers = [MSRRBM(**small), CaRBM(3, k=1, n_iter=1)]
    return [
        RBM(**small, persistent=True, binarize=0.4, random_state=np.random.RandomState(0)),
        SpRBM(**small, learning_rate=np.array([0.1, 0.2]), momentum=(0.5, 0.9), random_state=0),
        MSRRBM(**small, visible="gaussian", random_state=philox),
        CaRBM(**small, potential=ci.between(1, 3), random_state=np.random.default_rng(0)),
        RBM(**small, visible="mixed", random_state=0),
        DBN(layers, random_state=0).set_output(transform="pandas"),
        DBNClassifier(layers, n_iter=2, random_state=0),
    ]


def _name_of(model):
    return "table" if getattr(model, "visible", None) == "mixed" else type(model).__name__


def assert_clear(error, *parts):
    assert type(error) is ValueError, repr(error)
    assert all(part in str(error) for part in parts), f"no file or cure in {error}"
    assert len(str(error)) < 2000, "the message is too long to read"


class ModelFile:
    """A result must work, and answer as before unless the change made another sound model."""

    def __init__(self, model, folder):
        self.path = folder / "model.npz"
        model.fit(X, np.array(["no", "yes"] * 6)).save(self.path)
        self.sound, self.expected = self.path.read_bytes(), self.answers(model)
        self.use(model)  # compiles before the caps are set

    @staticmethod
    def answers(model):
        with warnings.catch_warnings(action="ignore"):  # a model may have lost its feature names
            return np.asarray(getattr(model, "predict_proba", model.transform)(X))

    def use(self, model):
        """Arguments are checked when they are used, so a ValueError is sound here too."""
        repr(model)
        with contextlib.suppress(ValueError):
            self.answers(model)
        for machine in getattr(model, "layers_", [model]):
            rows = np.eye(machine.n_features_in_)
            with warnings.catch_warnings(action="ignore"):
                try:
                    assert np.isfinite(machine.sample(2, n_steps=2)).all()
                    if machine.gibbs_steps not in damage.HUGE:  # that is a request to run for long
                        assert np.isfinite(machine.partial_fit(rows).components_).all()
                        machine.set_params(n_components=2, n_iter=1).fit(rows)
                except ValueError:
                    continue

    def __call__(self, r, is_swollen):
        def is_fixed(path):  # other values of these make other models or settings
            is_item = path[-2:-1] in [("layers",), ("objects",)]
            return path[-1] not in ("threshold", "output") and not is_item

        harm, tolerance = r.choice(
            [
                (damage.in_transit, 0),
                (damage.repacked_in_transit, 0),
                (damage.array_header, 0),
                (damage.array_form, 1e-5),
                (damage.array_value, None),
                (damage.model_value, None),
                *3 * [(partial(damage.model_value, is_fair=is_fixed), 0)],
            ]
        )
        if is_swollen:
            harm, tolerance = damage.swollen_member, 0
        self.path.write_bytes(harm(r, self.sound))
        yield
        try:
            model = rbm.load(self.path)
        except ValueError as error:
            assert_clear(error, str(self.path), "; ")
            return
        if tolerance is not None:
            assert_allclose(self.answers(model), self.expected, rtol=0, atol=tolerance)
        self.use(model)


def assert_same_data(data, expected):
    assert data.keys() == expected.keys()
    for name, value in data.items():
        pair = (
            each.toarray() if sparse.issparse(each) else each for each in (value, expected[name])
        )
        assert_array_equal(*pair, name)


def assert_sound_data(data):
    for name in data.keys() & {"X", "X_train", "X_test"}:
        rows = data[name]
        assert (rows.dtype, rows.ndim) == (np.float32, 2)
        if sparse.issparse(rows):
            assert (np.diff(rows.indptr) >= 0).all()
            assert ((rows.data >= 0) & (rows.data < np.inf)).all()
            assert data.vocabulary.shape == rows.toarray().shape[1:]
            assert all(ord(letter) < 0x110000 for word in data.vocabulary for letter in str(word))
        else:
            assert ((rows >= 0) & (rows <= 1)).all()
        for column in ["year", "doc_id"] if name == "X" else [name.replace("X", "y")]:
            assert data[column].shape == rows.shape[:1]
    if "class_names" in data:
        assert data.class_names.ndim == 1
        assert {*data.y_train, *data.y_test} <= set(range(len(data.class_names)))


class DataSet:
    """The original files lie in the folder. Those that have a checksum are never damaged."""

    def __init__(self, name, folder):
        os.environ["RBM_DATA"] = str(folder)
        self.unverified = [folder / each.name for each in REMOTES[name] if not each.checksum]
        REMOTES[name] = [Remote(f"http://127.0.0.1:0/{each.name}", None) for each in REMOTES[name]]
        self.originals = {folder / each.name: FILES[each.name] for each in REMOTES[name]}
        self.fetch, self.path = FETCHERS[name], folder / f"{name}.npz"
        self.restore_originals()
        self.expected, self.sound = self.fetch(), self.path.read_bytes()

    def restore_originals(self):
        for path, content in self.originals.items():
            path.write_bytes(content)

    def check(self, is_guarded, cure):
        try:
            data = self.fetch()
        except ValueError as error:
            assert_clear(error, self.path.name, cure)
            return
        assert_sound_data(data)
        if is_guarded:
            assert_same_data(data, self.expected)


class StoredDataSet(DataSet):
    def __call__(self, r, is_swollen):
        guarded = [damage.in_transit, damage.repacked_in_transit]
        harm = r.choice([*guarded, damage.array_header, damage.array_form, damage.array_value])
        self.path.write_bytes((damage.swollen_member if is_swollen else harm)(r, self.sound))
        yield
        self.check(harm in guarded and not is_swollen, "delete it")


class OriginalFiles(DataSet):
    def __call__(self, r, is_swollen):
        self.restore_originals()
        self.path.unlink(missing_ok=True)
        content = self.originals[path := r.choice(self.unverified)]
        harm = r.choice([damage.in_transit, *2 * [damage.inside_original]])
        harm = damage.swollen_original if is_swollen else harm
        path.write_bytes(harm(r, content))
        yield
        self.check(harm is damage.in_transit and path.suffix != ".txt", "put the original")


class StoredStep:
    """A record comes back as it was written, or not at all."""

    def __init__(self, folder):
        results = Path(__file__).parents[2] / "results" / "msr-mnist.json"
        self.record, self.store = json.loads(results.read_bytes())["steps"][-1], Store(folder)
        self.store.write("step", self.record["settings"], self.record)
        [self.path] = folder.iterdir()
        self.sound = self.path.read_bytes()

    def __call__(self, r, is_swollen):
        content = r.choice([damage.in_transit, damage.json_value])(r, self.sound)
        self.path.write_bytes(b"[" + b"[]," * 30_000_000 + b"0]" if is_swollen else content)
        yield
        try:
            record = self.store.read("step", self.record["settings"])
        except ValueError as error:
            assert_clear(error, str(self.path), "delete it")
            return
        assert {key: record[key] for key in self.record} == self.record


class UaiFile:
    """A damaged file is refused with its line, or means what a plain reader takes it to mean."""

    def __init__(self, folder):
        self.path = folder / "model.uai"
        self.path.write_text(self.sound(random.Random(0)))
        self.check(self.read(self.path), self.path.read_text())  # compiles before the caps are set

    def __call__(self, r, is_swollen):
        content = self.sound(r).encode()
        for _ in range(r.choice([0, 1, 1, 1, 2, 5])):
            harm = r.choice([damage.in_transit, damage.text_value, damage.small_number])
            content = harm(r, content or b"0")
        self.path.write_bytes(damage.swollen_text(r, content) if is_swollen else content)
        yield
        try:
            result = self.read(self.path)
        except ValueError as error:
            assert_clear(error, f"{self.path}, line ", "; ")
            return
        self.check(result, self.path.read_text("utf-8-sig", errors="replace"))


class UaiModel(UaiFile):
    read = staticmethod(FactorGraph.from_uai)

    @staticmethod
    def sound(r):
        return uai.text_of(*uai.random_model(r), r.choice(["MARKOV", "BAYES"]))

    @staticmethod
    def check(graph, text):
        sizes, factors = uai.model_in(text)
        states = np.random.default_rng(0).integers(sizes, size=(20, len(sizes)))
        expected = [uai.log_score(factors, state) for state in states]
        assert_allclose(graph.log_score(states), expected, rtol=1e-12, atol=1e-12)


class UaiEvidence(UaiFile):
    read = staticmethod(read_uai_evidence)

    @staticmethod
    def sound(r):
        pairs = [f"{v} {r.randrange(4)}" for v in r.sample(range(30), r.randrange(6))]
        return r.choice(["", "1\n"]) + " ".join([str(len(pairs)), *pairs])

    @staticmethod
    def check(evidence, text):
        numbers = [float(word) for word in uai.words_in(text)]
        n, *rest = numbers[1 - len(numbers) % 2 :]
        assert len(rest) == 2 * n
        assert set(evidence.items()) == set(zip(rest[::2], rest[1::2], strict=True))


DATA_SETS = "mnist", "usps", "cifar10", "20newsgroups", "nips", "convex"
TARGETS = {
    **{_name_of(model): partial(ModelFile, model) for model in models()},
    **{f"stored-{name}": partial(StoredDataSet, name) for name in DATA_SETS},
    **{f"original-{name}": partial(OriginalFiles, name) for name in ("20newsgroups", "nips")},
    "step": StoredStep,
    "uai-model": UaiModel,
    "uai-evidence": UaiEvidence,
}


def fuzz(name, first, n_cases):
    """Print each case's number before it runs, so that a crash or a timeout can be traced."""
    with tempfile.TemporaryDirectory() as folder:
        target = TARGETS[name](Path(folder))
        cap = psutil.Process().memory_info().vms + MOST_NEW_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for number in range(first, first + n_cases):
            print(number, flush=True)
            case = target(random.Random(f"{name} {number}"), number % SWOLLEN_EVERY == 0)
            next(case)  # writes the damaged file
            signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)  # its signal ends the process
            try:
                next(case, None)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                print(f"case {number}, in {place.name}: {error!r:.200}", flush=True)
            signal.setitimer(signal.ITIMER_PROF, 0)


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_files(target):
    child = subprocess.run(
        [sys.executable, "-m", __name__, target, "0", str(N_CASES)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    lines = child.stdout.splitlines()
    assert child.returncode == 0, f"the child ended in case {lines[-1:]}: {child.stderr[-2000:]}"
    assert [line for line in lines if not line.isdecimal()] == []
    assert len(lines) == N_CASES


if __name__ == "__main__":
    fuzz(sys.argv[1], *map(int, sys.argv[2:]))
