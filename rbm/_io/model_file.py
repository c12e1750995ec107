"""The container of a model file: an npz of plain arrays, one of which is a JSON document."""

import json
import os
import zipfile
from typing import IO, Any

import numpy as np

from .files import Arrays, PathLike, UnusableFileError, read_npz, write_npz

FORMAT, VERSION = "cardinf.rbm", 5
_DOCUMENT = "metadata"
# Parsed JSON takes many times its size in memory, so the document has a limit of its own: this
# many bytes, plus this multiple of the file's size.
_FREE_BYTES, _MOST_GROWTH = 1 << 22, 10


def write(path: PathLike, model: Any, arrays: Arrays) -> None:
    """Store the model's part of the document, and the arrays that it names."""
    document = json.dumps({"format": FORMAT, "version": VERSION, "model": model})
    write_npz(path, {_DOCUMENT: np.frombuffer(document.encode(), np.uint8), **arrays})


def read(file: IO[bytes]) -> tuple[Any, Arrays, int]:
    """The arguments of `write`, and the file's version."""
    foreign = UnusableFileError("is not a saved model; load only what a model's save() wrote")
    if not b"PK".startswith(file.read(2)) or not zipfile.Path(file, f"{_DOCUMENT}.npy").exists():
        raise foreign
    arrays = read_npz(file)
    if (text := arrays.pop(_DOCUMENT)).dtype != np.uint8:
        raise foreign
    if text.size > _FREE_BYTES + _MOST_GROWTH * file.seek(0, os.SEEK_END):
        raise ValueError(f"its {_DOCUMENT} of {text.size:,} bytes is too long for so small a file")
    document = json.loads(text.tobytes())
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise foreign
    if type(version := document["version"]) is not int or version < 1:
        raise ValueError(f"{version!r} is no format version")
    if version > VERSION:
        raise UnusableFileError(
            f"has format version {version}, which is newer than the {VERSION} that this release "
            f"reads; upgrade cardinf"
        )
    return document["model"], arrays, version
