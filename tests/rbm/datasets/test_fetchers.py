"""Fetching, from a loopback server that holds small generated files in the original formats."""

import bz2
import gzip
import hashlib
import io
import socket
import struct
import tarfile
import threading
import zipfile
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbm import datasets
from rbm.datasets import _formats
from rbm.datasets._sources import REMOTES, TASKS, Remote

R = np.random.default_rng(0)
PIXELS, LABELS = R.integers(256, size=(6, 784), dtype=np.uint8), np.array([3, 0, 9, 1, 1, 7], "u1")
GREYS = R.integers(2001, size=(6, 256)) / 2000
PHOTOS = R.integers(256, size=(6, 32, 32, 3), dtype=np.uint8)
CLASSES = [f"class_{i}" for i in range(10)]


def idx(array):
    header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
    return gzip.compress(header + array.tobytes())


def libsvm(rows):
    lines = [
        f"{y + 1} " + " ".join(f"{i}:{2 * v - 1:.6f}" for i, v in enumerate(x, 1) if v != 0.5)
        for x, y in zip(GREYS[rows], LABELS[rows], strict=True)
    ]
    return bz2.compress("\n".join(lines).encode())


def tar(folder, files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def amat_zip(task):
    content, table = io.BytesIO(), np.column_stack([PIXELS / 255, LABELS])
    with zipfile.ZipFile(content, "w") as archive:
        for name, rows in (task.train_member, table[:4]), (f"50k/{task.test_member}", table[4:]):
            with archive.open(f"{name}.amat", "w") as file:
                np.savetxt(file, rows, "  %.7e", newline=" \r\n")
    return content.getvalue()


def cifar_record(i):
    return LABELS[i].tobytes() + PHOTOS[i].transpose(2, 0, 1).tobytes()


PAPER = b"The Neu-\r\nron of a neuron: spike2train \xe9t\xe9, mail@spike.org an ox"
FILES = {
    "train-images-idx3-ubyte.gz": idx(PIXELS[:4].reshape(4, 28, 28)),
    "train-labels-idx1-ubyte.gz": idx(LABELS[:4]),
    "t10k-images-idx3-ubyte.gz": idx(PIXELS[4:].reshape(2, 28, 28)),
    "t10k-labels-idx1-ubyte.gz": idx(LABELS[4:]),
    "usps.bz2": libsvm(slice(4)),
    "usps.t.bz2": libsvm(slice(4, 6)),
    "20news-bydate-matlab.tgz": tar(
        "20news-bydate/matlab",
        {
            "train.data": b"1 1 4\n1 2 2\n2 2 300\n",
            "train.label": b"1\n2\n",
            "train.map": b"alt.atheism 1\ncomp.graphics 2\n",
            "test.data": b"1 3 1\n",
            "test.label": b"2\n",
        },
    ),
    "vocabulary.txt": b"archive\r\nname\r\nnan\r\n",
    "nips12raw_str602.tgz": tar(
        "nipstxt",
        {f"nips{3 * i:02}/0001.txt": PAPER + b" train" * i for i in range(4, -1, -1)}
        | {"nips12/0002.txt": b"rare", "idx/a00.txt": b"neuron"},
    ),
    "cifar-10-binary.tar.gz": tar(
        "cifar-10-batches-bin",
        {f"data_batch_{i + 1}.bin": cifar_record(i) for i in range(4, -1, -1)}
        | {
            "test_batch.bin": cifar_record(5),
            "batches.meta.txt": "\n".join([*CLASSES, "", ""]).encode(),
        },
    ),
} | {task.archive: amat_zip(task) for task in TASKS.values()}
FETCHERS = {name: partial(datasets.fetch_variation, name) for name in TASKS} | {
    name: getattr(datasets, f"fetch_{name}") for name in REMOTES.keys() - TASKS.keys()
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.requests.append(name)
        if name not in self.server.files or len(self.server.requests) <= self.server.n_busy:
            self.send_error(503 if name in self.server.files else 404)
            return
        self.send_response(200)
        self.send_header("Content-Length", len(self.server.files[name]) + self.server.n_lost)
        self.end_headers()
        self.wfile.write(self.server.files[name])

    def log_message(self, *_):
        pass


def aim_at(port, monkeypatch):
    """Point every address at a loopback port, with checksums where the originals have them."""
    for name, remotes in REMOTES.items():
        local = []
        for remote in remotes:
            kind = remote.checksum and remote.checksum.partition(":")[0]
            checksum = kind and f"{kind}:{hashlib.new(kind, FILES[remote.name]).hexdigest()}"
            local.append(Remote(f"http://127.0.0.1:{port}/{remote.name}", checksum))
        monkeypatch.setitem(REMOTES, name, local)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RBM_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def server(folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.n_lost = dict(FILES), [], 0
        server.n_busy = 0
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
        aim_at(server.server_port, monkeypatch)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_busy_server_is_asked_again(server):
    server.n_busy = 2
    assert_images(datasets.fetch_usps(), GREYS)
    assert server.requests == ["usps.bz2"] * 3 + ["usps.t.bz2"]


def assert_images(data, pixels):
    X = np.vstack([data.X_train, data.X_test])
    assert X.dtype == np.float32
    assert_allclose(X, pixels.reshape(6, -1), rtol=0, atol=1e-7)
    assert_array_equal(np.hstack([data.y_train, data.y_test]), LABELS)


def test_images():
    assert_images(datasets.fetch_mnist(), PIXELS / 255)
    assert_images(datasets.fetch_usps(), GREYS)
    assert_images(datasets.fetch_cifar10(), PHOTOS / 255)
    assert list(datasets.fetch_cifar10().class_names) == CLASSES


@pytest.mark.parametrize("name", TASKS)
def test_variations(name):
    data, images = datasets.fetch_variation(name), PIXELS.reshape(6, 28, 28) / 255
    assert_images(data, images.mT if name in ("back-rand", "back-image") else images)
    assert (data.generated, data.n_validation) == (False, 200 if name == "rectangles" else 2000)


def test_newsgroups():
    data = datasets.fetch_20newsgroups()
    assert data.X_train.toarray().tolist() == [[4, 2, 0], [0, 300, 0]]
    assert data.X_test.toarray().tolist() == [[0, 0, 1]]
    assert list(data.vocabulary) == ["archive", "name", "nan"]
    assert list(data.class_names[data.y_train]) == ["alt.atheism", "comp.graphics"]


def test_nips():
    data = datasets.fetch_nips()
    assert list(data.vocabulary) == ["train", "neuron", "spike"]
    assert data.X.toarray().tolist() == [[1 + i, 2, 1] for i in range(5)] + [[0, 0, 0]]
    assert list(data.year) == [1987, 1990, 1993, 1996, 1999, 1999]


def test_one_file_is_kept_and_the_server_is_asked_once(server, folder):
    datasets.fetch_usps(), datasets.fetch_usps()
    assert server.requests == ["usps.bz2", "usps.t.bz2"]
    assert [path.name for path in folder.iterdir()] == ["usps.npz"]


@pytest.mark.parametrize("name", ["mnist", "usps", "20newsgroups", "nips", "cifar10", "convex"])
@pytest.mark.parametrize("fault", ["missing", "dropped", "cut short", "corrupt", "a web page"])
def test_a_bad_download_is_reported_and_not_kept(name, fault, server, folder):
    file = REMOTES[name][-1].name
    content, half = server.files.pop(file), len(FILES[file]) // 2
    if fault != "missing":
        corrupt = content[:half] + b"\xff\xfe" + content[half + 2 :]
        server.files[file] = {"corrupt": corrupt, "a web page": b"<html>"}.get(
            fault, content[:half]
        )
    server.n_lost = 9 if fault == "dropped" else 0
    error = OSError if fault in ("missing", "dropped") else ValueError
    with pytest.raises(error, match=f"Put {name}.npz in .*data, or put the original.*{file}"):
        FETCHERS[name]()
    assert not list(folder.iterdir())
    server.files, server.n_lost = FILES, 0
    assert len(FETCHERS[name]()) >= 4


def test_offline_the_files_can_be_put_there_by_hand(folder, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        aim_at(deaf.getsockname()[1], monkeypatch)
        with pytest.raises(OSError, match=r"could not download.*Put usps\.npz in"):
            datasets.fetch_usps()
        (folder / "usps.bz2").write_bytes(FILES["usps.bz2"])
        (folder / "usps.t.bz2").write_bytes(b"mine")
        with pytest.raises(ValueError, match=r"data.usps\.t\.bz2 does not have the checksum"):
            datasets.fetch_usps()
        assert (folder / "usps.t.bz2").read_bytes() == b"mine"
        (folder / "usps.t.bz2").write_bytes(FILES["usps.t.bz2"])
        assert_images(datasets.fetch_usps(), GREYS)


def test_a_folder_that_cannot_be_written(folder, server):
    folder.write_text("a file")
    with pytest.raises(OSError, match=r"not writable.*RBM_DATA"):
        datasets.fetch_mnist()
    assert not server.requests


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("mnist", {"X_train": PIXELS[:4] / 255}, "pixels from 0 to 255"),
        ("mnist", {"y_test": LABELS}, "y_test has shape"),
        ("mnist", {"X_test": PIXELS[:2, :9]}, "reshape"),
        ("mnist", {"X_test": [None]}, "pickled"),
        ("usps", {"scale": np.inf}, "scale is inf"),
        ("cifar10", {"y_test": [-1]}, "names none of the 10 classes"),
        ("nips", {"year": [1987]}, "year has shape"),
        ("20newsgroups", {"X_test_data": [np.nan]}, "negative or not finite"),
        ("20newsgroups", {"X_test_indices": [1.5]}, "indices has the type float64"),
        ("20newsgroups", {"X_test_indices": [3]}, "not in the vocabulary"),
        ("20newsgroups", {"X_train_indptr": [0, 10**9, 0]}, "does not divide"),
    ],
)
def test_a_stored_file_with_other_data(name, change, cause, folder):
    FETCHERS[name]()
    with np.load(folder / f"{name}.npz") as file:
        arrays = dict(file)
    np.savez(folder / f"{name}.npz", **arrays | change)
    message = rf"{name}\.npz is damaged or holds other data.*{cause}.*delete it"
    with pytest.raises(ValueError, match=message):
        FETCHERS[name]()


def tar_header(size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo("nipstxt/nips00/0001.txt")
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tar_header(1 << 32), "claims to unpack to more than"),
        (tar_header(-512), "negative size|invalid offset"),
        (tar_header(1 << 50, tarfile.GNUTYPE_LONGNAME), "empty header"),
        (tar_header(0) + b"x" + tar_header(0)[1:], "header at byte 512 is not valid"),
        (tar_header(5 << 20) + bytes(5 << 20), "more than 4,194,304 bytes"),
    ],
    ids=["huge", "negative", "long name", "second header", "long paper"],
)
def test_a_bad_header_in_a_tar_is_refused(content, cause, server):
    server.files["nips12raw_str602.tgz"] = gzip.compress(content, 1)
    with pytest.raises(ValueError, match=cause):
        datasets.fetch_nips()


def test_one_long_word_cannot_widen_all_the_others(server):
    server.files["vocabulary.txt"] = b"a" * 10**6 + b"\nb" * 60_000
    with pytest.raises(ValueError, match="a word of 1,000,000 letters"):
        datasets.fetch_20newsgroups()


def test_only_these_files_reach_a_parser_unverified():
    unverified = {each.name for files in REMOTES.values() for each in files if not each.checksum}
    assert unverified == {"nips12raw_str602.tgz", "vocabulary.txt"}


@pytest.mark.parametrize(
    ("limit", "cause"), [("_MOST_BYTES", "3 bytes"), ("_MOST_FILES", "3 files")]
)
def test_each_limit_is_enforced(limit, cause, folder, monkeypatch):
    monkeypatch.setattr(_formats, limit, 3)
    with pytest.raises(ValueError, match=f"more than {cause}"):
        datasets.fetch_nips()
    assert not list(folder.iterdir())


def test_generated_digits_come_from_mnist():
    assert_images(datasets.make_variation("basic", n_train=4, n_test=2), PIXELS / 255)


def test_an_unknown_task():
    with pytest.raises(ValueError, match="no task is called 'rotated'; choose from basic, rot"):
        datasets.fetch_variation("rotated")
