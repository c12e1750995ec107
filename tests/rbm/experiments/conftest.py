"""A data folder of small, easy stand-ins, with the names and shapes of the real files."""

import numpy as np
import pytest
from scipy import ndimage, sparse
from sklearn.datasets import load_digits


def splits(X, y, n_test=100):
    return {
        "X_train": X[n_test:],
        "y_train": y[n_test:],
        "X_test": X[:n_test],
        "y_test": y[:n_test],
    }


def csr_parts(name, counts):
    matrix = sparse.csr_matrix(counts)
    return {
        f"{name}_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")
    }


def write_images(folder):
    digits = load_digits()
    y = digits.target[:400]

    def enlarged(side, scale):
        images = ndimage.zoom(digits.images[:400] / 16, (1, side / 8, side / 8), order=0)
        return (images * scale).astype(np.uint16).reshape(len(y), -1)

    np.savez(folder / "mnist.npz", **splits(enlarged(28, 255), y))
    np.savez(folder / "usps.npz", **splits(enlarged(16, 2000), y), scale=2000)
    for task in "rectangles", "convex":
        np.savez(folder / f"{task}.npz", **splits(enlarged(28, 2) > 0, y % 2))
    colour = enlarged(32, 200).repeat(3, axis=1) + np.arange(len(y))[:, None] % 7
    np.savez(folder / "cifar10.npz", **splits(colour, y), class_names=np.arange(10).astype(str))


def write_texts(folder):
    y, words = np.arange(400) % 3, np.arange(60)
    counts = np.random.default_rng(0).poisson(np.where(words % 3 == y[:, None], 1, 0.05))
    vocabulary = np.array(["images", "synaptic", "bayesian", *(f"word{i}" for i in words[3:])])
    np.savez(
        folder / "20newsgroups.npz",
        **csr_parts("X_train", counts[100:]),
        **csr_parts("X_test", counts[:100]),
        y_train=y[100:],
        y_test=y[:100],
        vocabulary=vocabulary,
        class_names=vocabulary[:3],
    )
    np.savez(folder / "nips.npz", **csr_parts("X", counts), vocabulary=vocabulary, year=y, doc_id=y)


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_images(folder)
    write_texts(folder)
    return folder
