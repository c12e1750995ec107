"""Parsers from the original files to the stored arrays. Nothing is extracted to disk."""

import gzip
import io
import re
import struct
import tarfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..npz import Arrays
from .sources import Task

_MOST_BYTES = 1 << 31  # unpacked, from one file
_USPS_LEVELS = 2000
_FIRST_NIPS_YEAR, _LEAST_PAPERS = 1987, 5


def parse_mnist(*paths: Path) -> Arrays:
    """Four gzipped IDX files."""
    return dict(zip(["X_train", "y_train", "X_test", "y_test"], map(_read_idx, paths), strict=True))


def parse_usps(train: Path, test: Path) -> Arrays:
    """LIBSVM text, with pixels in [-1, 1] and labels from 1."""
    from sklearn.datasets import load_svmlight_file

    arrays = {"scale": np.array(_USPS_LEVELS)}
    for split, path in ("train", train), ("test", test):
        pixels, labels = load_svmlight_file(str(path), n_features=256, zero_based=False)
        arrays[f"X_{split}"] = _whole(np.rint((pixels.toarray() + 1) * _USPS_LEVELS / 2), np.uint16)
        arrays[f"y_{split}"] = _whole(labels - 1, np.uint8)
    return arrays


def parse_newsgroups(archive: Path, vocabulary: Path) -> Arrays:
    """Lines of document, word and count, the first two counted from 1."""
    files = _read_tar(archive, r"(train|test)\.(data|label|map)")
    files = {PurePosixPath(name).name: content for name, content in files.items()}
    groups = sorted(
        map(str.split, files["train.map"].decode().strip().splitlines()), key=lambda g: int(g[1])
    )
    words = np.array(vocabulary.read_text("utf-8-sig").split())
    arrays = {"vocabulary": words, "class_names": np.array([group[0] for group in groups])}
    for split in "train", "test":
        labels = np.loadtxt(io.BytesIO(files[f"{split}.label"]), np.int64, ndmin=1)
        rows, columns, counts = np.loadtxt(io.BytesIO(files[f"{split}.data"]), np.int64, ndmin=2).T
        if columns.max() != len(words) and (split == "test" or columns.max() > len(words)):
            raise ValueError(f"the counts use {columns.max()} words, but there are {len(words)}")
        matrix = sparse.csr_array((counts, (rows - 1, columns - 1)), (len(labels), len(words)))
        arrays |= _csr_parts(f"X_{split}", matrix) | {f"y_{split}": _whole(labels - 1, np.uint8)}
    return arrays


def parse_nips(archive: Path) -> Arrays:
    """Scanned text, as counts of the words of three or more letters that five papers use."""
    from sklearn.feature_extraction.text import CountVectorizer

    papers = dict(sorted(_read_tar(archive, r"nips\d\d/\d+\.txt").items()))
    counter = CountVectorizer(
        encoding="latin-1",
        preprocessor=_tidy_scan,
        token_pattern="[a-z]{3,}",
        stop_words="english",
        min_df=_LEAST_PAPERS,
    )
    counts = sparse.csr_array(counter.fit_transform(papers.values()))
    order = np.argsort(-counts.sum(axis=0), kind="stable")
    paths = [PurePosixPath(name) for name in papers]
    return _csr_parts("X", counts[:, order]) | {
        "vocabulary": counter.get_feature_names_out()[order].astype(str),
        "year": np.array([_FIRST_NIPS_YEAR + int(p.parent.name[-2:]) for p in paths], np.int16),
        "doc_id": np.array([f"{path.parent.name}/{path.stem}" for path in paths]),
    }


def parse_cifar10(archive: Path) -> Arrays:
    """Records of a label and three planes of 32 × 32 bytes."""
    files = _read_tar(archive, r"(data_batch_\d|test_batch)\.bin|batches\.meta\.txt")
    files = {PurePosixPath(name).name: content for name, content in files.items()}
    arrays = {"class_names": np.array(files["batches.meta.txt"].decode().split())}
    batches = {"train": [f"data_batch_{i}" for i in range(1, 6)], "test": ["test_batch"]}
    for split, names in batches.items():
        content = b"".join(files[f"{name}.bin"] for name in names)
        records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
        images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        arrays |= {f"X_{split}": np.ascontiguousarray(images), f"y_{split}": records[:, 0]}
    return arrays


def parse_task(task: Task, path: Path) -> Arrays:
    """A zip of .amat text: 784 pixels and then the label on each line."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        members = {PurePosixPath(member.filename).name: member for member in archive.infolist()}
        for split, stem in ("train", task.train_member), ("test", task.test_member):
            _check_unpacked_size((member := members[f"{stem}.amat"]).file_size)
            with archive.open(member) as lines:
                table = np.loadtxt(lines, np.float32, ndmin=2)
            images = table[:, :-1].reshape(len(table), 28, 28)
            images = images.transpose(0, 2, 1) if task.is_transposed else images
            arrays[f"X_{split}"] = images.reshape(len(table), -1)
            arrays[f"y_{split}"] = _whole(table[:, -1], np.uint8)
    return arrays


def _read_idx(path: Path) -> NDArray[np.uint8]:
    with gzip.open(path) as file:
        magic, n_axes = struct.unpack(">3sB", file.read(4))
        if magic != b"\0\0\x08" or n_axes not in (1, 3):
            raise ValueError("it is not an IDX file of bytes")
        n_rows, *image = struct.unpack(f">{n_axes}I", file.read(4 * n_axes))
        width = image[0] * image[1] if image else 1
        _check_unpacked_size(n_rows * width)
        values = np.frombuffer(file.read(n_rows * width + 1), np.uint8)
    return values.reshape((n_rows, width) if image else n_rows)


def _read_tar(path: Path, pattern: str) -> dict[str, bytes]:
    """The files whose paths end in the pattern."""
    files, size = {}, 0
    with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            _check_unpacked_size(size := size + member.size + tarfile.BLOCKSIZE)
            is_wanted = member.isfile() and re.search(f"(^|/)({pattern})$", member.name)
            if is_wanted and (file := archive.extractfile(member)):
                files[member.name] = file.read()
        stream.read(1 << 20)  # the checksum comes after tar's padding
    return files


def _check_unpacked_size(n_bytes: int) -> None:
    if n_bytes > _MOST_BYTES:
        raise ValueError(f"it claims to unpack to more than {_MOST_BYTES:,} bytes")


def _tidy_scan(text: str) -> str:
    """Lower case, without mail addresses, and with words joined across line ends."""
    lines = [
        " ".join(word for word in line.split() if "@" not in word) for line in text.splitlines()
    ]
    return "\n".join(lines).replace("-\n", "").lower()


def _whole(values: NDArray[Any], dtype: type[np.unsignedinteger[Any]]) -> NDArray[Any]:
    if not ((values >= 0) & (values <= np.iinfo(dtype).max) & (values % 1 == 0)).all():
        raise ValueError("a label, pixel or count is out of range")
    return values.astype(dtype)


def _csr_parts(name: str, matrix: Any) -> Arrays:
    matrix.sort_indices()
    return {
        f"{name}_data": _whole(matrix.data, np.uint16),
        f"{name}_indices": matrix.indices.astype(np.int32),
        f"{name}_indptr": matrix.indptr.astype(np.int32),
        f"{name}_shape": np.array(matrix.shape, np.int64),
    }
