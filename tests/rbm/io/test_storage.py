"""Saved models and steps come back whole, and bad files and failed saves lose nothing."""

import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import cardinf as ci
import rbm
from rbm import DBN, MSRRBM, RBM, CaRBM, DBNClassifier, SpRBM
from rbm._experiments.runner.store import Store
from rbm._io import files, model_file
from rbm._io.migration import upgrade
from rbm.inspection import top_words
from tests.rbm.machines import FEW, LABELS, TEXTBOOK, assert_same_parameters

SAVED = Path(__file__).parents[1] / "saved"
MACHINES = [
    RBM(6, persistent=True, binarize=np.float32(0.4), random_state=np.random.RandomState(1)),
    SpRBM(np.int64(6), learning_rate=lambda e: 0.1 / (1 + e), momentum=(0.5, 0.9)),
    MSRRBM(6, visible="gaussian", random_state=np.random.default_rng(1)),
    CaRBM(6, potential=ci.between(1, 3), mask_alpha=0.5, l1=1e-3, persistent=True),
    CaRBM(6, potential=lambda c: np.where(c % 2, -np.inf, c / 3)),
    CaRBM(3, potential=[0, 1, -np.inf, 0], learning_rate=np.array([0.1, 0.2])),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def saved(path):
    MSRRBM(3, n_iter=1, random_state=0).fit(FEW[:, 20:24]).save(path)
    return path


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("machine", MACHINES)
def test_a_loaded_machine_answers_and_resumes_identically(machine, dtype, path):
    X = FEW.astype(dtype)
    model = clone(machine).set_params(n_iter=2).fit(X)
    model.save(path)
    twin = rbm.load(path)
    assert type(twin) is type(model)
    assert_array_equal(twin.transform(X), model.transform(X), strict=True)
    assert_array_equal(twin.gibbs(X), model.gibbs(X))
    for chunk in X[:70], X[70:]:
        assert_same_parameters(twin.partial_fit(chunk), model.partial_fit(chunk))
    assert (twin.history_, twin.n_iter_) == (model.history_, 4)
    if model.random_state is not None:
        assert_same_parameters(twin.fit(X), model.fit(X))


@pytest.mark.parametrize(
    "form", [np.asarray, pd.Series, lambda y: y > "4", lambda y: y.astype("i1")]
)
def test_a_loaded_classifier_predicts_identically(form, path):
    X = pd.DataFrame(FEW).add_prefix("größe ")
    layers = [MSRRBM(8, n_iter=1), CaRBM(6, potential=np.sin, n_iter=1)]
    model = DBNClassifier(layers, n_iter=7, learning_rate=lambda epoch: 0.1)
    model.fit(X, form(LABELS[:200].astype(str))).save(path)
    twin = rbm.load(path)
    assert_array_equal(twin.predict_proba(X), model.predict_proba(X))
    assert_array_equal(twin.predict(X), model.predict(X), strict=True)
    assert_array_equal(twin.feature_names_in_, model.feature_names_in_, strict=True)
    assert twin.history_ == model.history_


def test_a_loaded_network_keeps_its_arguments_and_output(tmp_path):
    model = DBN((CaRBM(6, potential=ci.exactly(2), n_iter=1), RBM(3, n_iter=1)), random_state=4)
    model.set_output(transform="pandas").fit(FEW).save(str(tmp_path / "no suffix"))
    twin = rbm.load(tmp_path / "no suffix")
    assert repr(twin) == repr(model)
    pd.testing.assert_frame_equal(twin.transform(FEW), model.transform(FEW))
    assert_array_equal(twin.sample(3, n_steps=2), model.sample(3, n_steps=2))


@pytest.mark.parametrize("version", range(1, model_file.VERSION + 1))
def test_every_format_version_still_opens(version):
    """The file holds a classifier over all four machines; its twin, the answers it gave then."""
    model = rbm.load(SAVED / f"version-{version}.npz")
    then = json.loads((SAVED / f"version-{version}.json").read_text("utf-8"))
    X = pd.DataFrame(then["X"])
    assert (model.optimizer, model.layers[2].potential) == ("adam", ci.between(1, 2))
    assert_allclose(model.predict_proba(X), then["probabilities"], rtol=1e-9)
    assert model.predict(X).tolist() == then["predictions"]
    for layer, stored in zip(model.layers_, then["layers"], strict=True):
        assert type(layer).__name__ == stored["class"]
        assert layer.history_ == stored["history"]
        assert_allclose(layer.free_energy(X), stored["free_energy"], rtol=1e-9)
        assert getattr(layer, "mask_index_", np.array([])).tolist() == stored["mask_index"]
        features = layer.transform(X)
        assert layer.partial_fit(X).n_iter_ == 3
        X = features


@pytest.mark.parametrize(
    ("version", "old", "new"),
    [
        (2, {}, {"init": "auto", "batch_size": "auto", "center": "auto", "l2": 1e-4}),
        (2, {"center": True}, {"center": "auto", "sample_visible": True}),
        (2, {"persistent": True, "batch_size": 64}, {"batch_size": 10, "n_chains": 64}),
        (2, {"learning_rate": 0.1}, TEXTBOOK | {"batch_size": 100}),
        (2, {"visible": "gaussian"}, {"variance": 1, "persistent": False}),
        (1, {}, TEXTBOOK | {"center": True, "batch_size": 100}),
    ],
)
def test_old_arguments_become_what_the_model_really_used(version, old, new):
    params = {"learning_rate": "auto", "batch_size": 100, "center": "auto", "l2": 1e-4}
    params |= {"visible": "bernoulli", "persistent": False} | old
    fitted = {"n_rows": 800, "means": np.zeros(2), "spread": 1.0}
    stored = upgrade({"class": "RBM", "params": params, "fitted": fitted}, version)
    assert new.items() <= RBM(**stored["params"]).get_params().items()


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_model_keeps_its_variances_and_can_be_saved_again(version, path):
    model = rbm.load(SAVED / f"version-{version}.npz")
    X = pd.DataFrame(json.loads((SAVED / f"version-{version}.json").read_text("utf-8"))["X"])
    model.save(path)
    assert_array_equal(rbm.load(path).predict_proba(X), model.predict_proba(X))
    assert (model.batch_size, model.epsilon) == [(100, 1e-4), ("auto", "auto")][version - 1]
    for layer in model.layers_:
        if layer.visible == "gaussian":
            assert (layer.partial_fit(np.eye(layer.n_features_in_)).variance_ == 1).all()


def test_a_topic_model_of_version_2_still_opens():
    model = rbm.load(SAVED / "version-2-topics.npz")
    X = pd.DataFrame(json.loads((SAVED / "version-2.json").read_text("utf-8"))["X"])
    then = np.load(SAVED / "version-2-topics.npz")
    assert_array_equal(model.machine_.components_, then["model.fitted.machine.fitted.components"])
    assert_allclose(model.transform(X).sum(axis=1), 1)
    assert model.partial_fit(X).n_iter_ == 3


@pytest.mark.parametrize(
    "name", ["version-2-themes.npz", *(f"version-{version}-topics.npz" for version in (3, 4, 5))]
)
def test_a_stored_topic_model_gives_true_shares(name, path):
    """Each had 400 documents on four themes of 15 words, each used 150 times in expectation."""
    rbm.load(SAVED / name).save(path)
    model, X = rbm.load(path), np.repeat([[7, 3, 0, 0]], 15, axis=1)
    topics = model.components_[:, ::15].argmax(axis=0)
    assert_allclose(model.transform(X)[0, topics], [0.7, 0.3, 0, 0], atol=0.015)
    assert model.components_.sum() == pytest.approx(9000, rel=0.05)
    words = np.array(top_words(model, range(60)), int)[topics] // 15
    assert (range(4) == words.T).all()
    assert 15 <= model.perplexity(X * (np.arange(60) < 15)) < 18  # of 60 words
    assert_allclose(model.partial_fit(X).transform(X)[0, topics], [0.7, 0.3, 0, 0], atol=0.015)


@pytest.mark.parametrize(("member", "value"), [("aptness", -1), ("counts", -1), ("moments", 0)])
def test_a_damaged_topic_model_is_refused(member, value, path):
    arrays = dict(np.load(SAVED / "version-4-topics.npz"))
    arrays[f"model.fitted.{member}"][...] = value
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="damaged"):
        rbm.load(path)


def test_a_model_with_masks_stores_no_row_of_its_data(path):
    X = np.random.default_rng(0).normal(100, 0.01, (30, 5))
    model = MSRRBM(3, visible="gaussian", random_state=0)
    model.partial_fit(X[:1]).partial_fit(X[1:]).save(path)
    assert not any(value.tobytes() in path.read_bytes() for value in X.flat)
    assert_array_equal(model.masks_, clone(model).set_params(n_iter=0).fit(X).masks_)


@pytest.mark.parametrize("version", [1, 2])
def test_the_row_in_an_old_model_with_masks_is_not_saved_again(version, path):
    rbm.load(SAVED / f"version-{version}.npz").save(path)
    old, new = np.load(SAVED / f"version-{version}.npz"), np.load(path)
    stems = [name.removesuffix("origin") for name in old if name.endswith("origin")]
    assert stems
    for stem in stems:
        moved = new[stem + "origin"] - old[stem + "origin"]
        assert moved.any()
        n = (old[stem + "sums"] - new[stem + "sums"]) @ moved / (moved @ moved)
        before, after = (
            n * each[stem + "products"] - np.outer(each[stem + "sums"], each[stem + "sums"])
            for each in (old, new)
        )
        assert_allclose(after, before, atol=1e-9)


def test_a_network_of_version_1_counts_as_fully_trained():
    model = rbm.load(SAVED / "version-1.npz").set_params(warm_start=True, n_iter=0)
    X = pd.DataFrame(json.loads((SAVED / "version-1.json").read_text("utf-8"))["X"])
    before = model.predict_proba(X)
    assert_array_equal(model.fit(X, np.tile(model.classes_, 2)).predict_proba(X), before)


def test_what_cannot_be_stored_writes_nothing(saved):
    class Mine(RBM):
        pass

    before = saved.read_bytes()
    with pytest.raises(ValueError, match="cannot store model, a Mine"):
        Mine(2, n_iter=0).fit(FEW).save(saved)
    with pytest.raises(ValueError, match=r"cannot store model\.params\.verbose, a set"):
        RBM(2, n_iter=0).fit(FEW).set_params(verbose={1}).save(saved)
    with pytest.raises(ValueError, match=r"params\.l1, which is too large"):
        RBM(2, n_iter=0).fit(FEW).set_params(l1=10**400).save(saved)
    with pytest.raises(NotFittedError):
        RBM().save(saved)
    assert saved.read_bytes() == before


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_no_litter(saved, failure, monkeypatch):
    def fail(_):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        RBM(2, n_iter=0).fit(FEW).save(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before


@pytest.mark.parametrize("cls", [RBM, CaRBM])
def test_a_pruned_model_does_not_replace_a_good_file(cls, saved):
    before, model = saved.read_bytes(), cls(6, n_iter=1).fit(FEW)
    model.components_, model.intercept_hidden_ = model.components_[:4], model.intercept_hidden_[:4]
    with pytest.raises(ValueError, match=r"would not load again.*from_parameters"):
        model.save(saved)
    assert saved.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="Windows has no named pipes among its files")
def test_a_pipe_is_not_replaced(path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="a pipe or a device"):
        RBM(2, n_iter=0).fit(FEW).save(path)
    assert path.is_fifo()


def test_a_save_leaves_another_saves_draft_alone(saved):
    """A draft is closed just before it is renamed, and nothing then marks it as in use."""
    (closed := saved.parent / ".cardinf-draft-0.tmp").write_bytes(b"about to be renamed")
    with files.writing(other := saved.with_name("other.npz")) as live:
        live.write(b"half")
        live.flush()
        rbm.load(saved).save(saved)
    assert sorted(saved.parent.iterdir()) == [closed, saved, other]
    assert other.read_bytes() == b"half"


def test_the_draft_of_a_private_file_is_private(saved):
    saved.chmod(0o600)
    with files.writing(saved) as draft:
        assert os.fstat(draft.fileno()).st_mode == saved.stat().st_mode


def test_saving_goes_through_a_link_and_keeps_permissions(saved):
    link = saved.with_name("latest.npz")
    link.symlink_to(saved)
    saved.chmod(0o600)
    RBM(2, n_iter=0).fit(FEW).save(link)
    assert (type(rbm.load(saved)), saved.stat().st_mode & 0o777) == (RBM, 0o600)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        rbm.load(saved).save(saved.parent / "missing" / "model.npz")


def test_every_truncation_is_reported(saved):
    whole = saved.read_bytes()
    for length in [0, 1, *range(2, len(whole), 97), len(whole) - 1]:
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            rbm.load(saved)


def test_a_changed_byte_is_reported_or_harmless(saved):
    whole, model, n_reported = saved.read_bytes(), rbm.load(saved), 0
    for position in range(0, len(whole), 13):
        saved.write_bytes(
            whole[:position] + bytes([whole[position] ^ 0x11]) + whole[position + 1 :]
        )
        try:
            assert_same_parameters(rbm.load(saved), model)
        except ValueError:
            n_reported += 1
    assert n_reported > len(whole) / 13 / 2


def rewrite(path, change, save=np.savez):
    with np.load(path) as file:
        arrays = dict(file)
    document = json.loads(arrays["metadata"].tobytes())
    change(document, arrays)
    save(path, **arrays | {"metadata": np.frombuffer(json.dumps(document).encode(), np.uint8)})


def replacing(name, value):
    return lambda _, arrays: arrays.update({f"model.fitted.{name}": value})


def setting(part, **values):
    """A change to fields of the estimator, or of its "params" or "fitted"."""

    def change(document, _):
        estimator = document["model"]["estimator"]
        (estimator[part]["dict"] if part else estimator).update(values)

    return change


def generator(name, state, **others):
    content = {"bit_generator": name, "state": {"dict": state}, "has_uint32": 0, "uinteger": 0}
    return setting("fitted", query_rng={"generator": content | others})


def overflowing(_, arrays):
    arrays["model.fitted.components"] = np.zeros((3, 4), np.float32)
    arrays["model.fitted.intercept_hidden"] = np.full(3, 1e300)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document, _: document.update(version=99), "version 99.*newer.*upgrade cardinf"),
        (lambda document, _: document.update(format="other"), "not a saved model"),
        (lambda document, _: document.update(model=3), "damaged"),
        (lambda document, _: document["model"]["estimator"].update({"class": "Popen"}), "damaged"),
        (lambda _, arrays: arrays.pop("model.fitted.components"), "damaged.*components"),
        (replacing("intercept_hidden", np.zeros(4)), r"intercept_hidden has shape \(4,\)"),
        (replacing("intercept_hidden", np.full(3, np.nan)), "intercept_hidden is not finite"),
        (replacing("topology.index", np.array([0, 1, 4])), "mask that does not exist"),
        (replacing("intercept_hidden", np.array([print] * 3)), "pickled objects"),
        (overflowing, "overflow"),
        (lambda document, _: document.update(version=-1), "-1 is no format version"),
        (setting(None, **{"class": "CaRBM"}), "potential does not suit the class CaRBM"),
        (setting(None, output=[]), "no kind of output"),
        (setting(None, feature_names={"objects": [1, 2, 3, 4]}), "name is not a string"),
        (setting("params", l1=json.loads("[" * 99 + "]" * 99)), "nested more than 50 deep"),
        (setting("params", l1={"array": "model.fitted.means"}), "means' is missing"),
        (setting("params", l1={"tuple": {"array": "metadata"}}), "no kind of stored value"),
        (setting("params", l1=10**400), "too large for a float"),
        (setting("fitted", threshold=np.nan), "threshold is nan"),
        (setting("fitted", n_epochs=-9), "n_epochs is -9"),
        (setting("fitted", potential={"bounds": [1, 2]}), "potential is not a table"),
        (generator("PCG64", {"state": 0, "inc": 0}), "could never reach"),
        (generator("MT19937", {"key": [0] * 624, "pos": 0}), "could never reach"),
        (
            generator("MT19937", {"key": [1] * 624, "pos": 10**9}),
            "could never reach|state position must be between",
        ),
        (
            generator("Philox", {"counter": [0] * 4, "key": [0, 0]}, buffer=[0] * 4, buffer_pos=-9),
            "could never reach|buffer_pos must be between",  # NumPy 2.5 refuses it first
        ),
    ],
)
def test_altered_files(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(ValueError, match=message):
        rbm.load(saved)


def test_a_compressed_big_endian_copy_opens(saved):
    def swap(_, arrays):
        arrays.update({k: v.astype(v.dtype.newbyteorder(">")) for k, v in arrays.items()})

    model = rbm.load(saved)
    rewrite(saved, swap, np.savez_compressed)
    assert_same_parameters(rbm.load(saved).partial_fit(FEW[:, :4]), model.partial_fit(FEW[:, :4]))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: np.savez(path, weights=np.eye(2)),
        lambda path: np.savez(path, metadata="mine"),
        lambda path: path.write_text("weights,biases\n"),
        lambda path: pd.to_pickle(RBM(), path),
    ],
)
def test_foreign_files(path, write):
    write(path)
    with pytest.raises(ValueError, match="is not a saved model"):
        rbm.load(path)


def test_arguments_are_checked_when_used_and_not_when_loaded(saved):
    model = rbm.load(saved)
    model.set_params(batch_size=-1).save(saved)
    assert_same_parameters(twin := rbm.load(saved), model)
    with pytest.raises(ValueError, match="batch_size"):
        twin.partial_fit(FEW[:, :4])


@pytest.mark.parametrize("packing", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_repacked_copy_opens(saved, packing):
    model = rbm.load(saved)
    content = io.BytesIO(saved.read_bytes())
    with zipfile.ZipFile(content) as old, zipfile.ZipFile(saved, "w", packing) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_same_parameters(rbm.load(saved), model)


def header(description, shape):
    text = f"{{'descr': '{description}', 'fortran_order': False, 'shape': {shape}}}"
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode()


@pytest.mark.parametrize(
    ("content", "claims", "message"),
    [
        (header("<f8", (10**6, 10**6)), {}, "does not have the size that it claims"),
        (header("|S0", (10**12,)), {}, "claims the shape"),
        (header("|u1", (-1, -1)) + b"1", {}, "claims the shape"),
        (header("|u1", "-" * 9000 + "1"), {}, "header"),
        (header("<U1", (1,)) + b"\xff" * 4, {}, "characters that do not exist"),
        (bytes(1 << 20), {"compress_type": zipfile.ZIP_DEFLATED, "file_size": 10**9}, "unpack to"),
    ],
    ids=["terabytes", "no width", "negative", "deep", "no character", "swollen"],
)
def test_a_member_that_claims_too_much_is_refused(saved, content, claims, message):
    with zipfile.ZipFile(saved, "a") as file:
        file.writestr(member := zipfile.ZipInfo("huge.npy"), content)
        for name, value in claims.items():
            setattr(member, name, value)
    with pytest.raises(ValueError, match=f"{message}.*save the model again"):
        rbm.load(saved)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_compression_that_numpy_never_writes_is_refused(saved, method):
    with zipfile.ZipFile(saved, "a", method) as file:
        file.writestr("more.npy", bytes(1000))
    with pytest.raises(ValueError, match=r"compressed in a way.*zip it again with deflate"):
        rbm.load(saved)


def test_a_document_may_be_long_only_in_a_large_file(saved):
    names = [letter * 1_500_000 for letter in "abcd"]
    rewrite(saved, setting(None, feature_names={"objects": names}))
    assert rbm.load(saved).feature_names_in_.tolist() == names
    rewrite(saved, setting(None), np.savez_compressed)
    with pytest.raises(ValueError, match="too long for so small a file"):
        rbm.load(saved)


@pytest.fixture
def step(tmp_path):
    record = {"settings": {"k": 1}, "result": {"error": 0.25}, "commit": None, "seconds": 2}
    Store(tmp_path).write("fit", {"k": 1}, record)
    return record, *tmp_path.iterdir()


def test_a_step_is_read_by_the_version_that_wrote_it(step, monkeypatch):
    record, path = step
    assert Store(path.parent).read("fit", {"k": 1}) == record
    monkeypatch.setattr("rbm._experiments.runner.store.__version__", "99")
    assert Store(path.parent).read("fit", {"k": 1}) is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25", "0.35", "has changed"),
        ("checksum", "checksun", "has changed"),
        ("seconds", "secunds", "lacks a field"),
        ("0.25", "[" * 10**5, "(recursion|Stack overflow)"),
        ("0.25", "0.25" + " " * (1 << 22), "more than 4,194,304 bytes"),
    ],
    ids=["digit", "checksum", "field", "deep", "long"],
)
def test_a_damaged_step(step, old, new, message):
    _, path = step
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"is damaged; delete it.*{message}"):
        Store(path.parent).read("fit", {"k": 1})
