"""The container of a model file: an npz of plain arrays, one of which is a JSON document."""

import json
from typing import IO, Any

import numpy as np

from .files import PathLike
from .npz import Arrays, NpzReader, write_npz

FORMAT, VERSION = "cardinf.rbm", 1
_DOCUMENT = "metadata"


class UnusableFileError(ValueError):
    """A sound file that is not a model of this version. Its message is ready for the user."""


def write(path: PathLike, model: Any, arrays: Arrays) -> None:
    """Store the model's part of the document, and the arrays that it names."""
    document = json.dumps({"format": FORMAT, "version": VERSION, "model": model})
    write_npz(path, {_DOCUMENT: np.frombuffer(document.encode(), np.uint8), **arrays})


def read(file: IO[bytes]) -> tuple[Any, Arrays]:
    """The arguments of `write`."""
    foreign = UnusableFileError("is not a saved model; load only what a model's save() wrote")
    if not b"PK".startswith(file.read(2)):
        raise foreign
    members = NpzReader(file)
    text = members.get(_DOCUMENT)
    document = json.loads(text.tobytes()) if text is not None and text.dtype == np.uint8 else None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise foreign
    if document["version"] > VERSION:
        raise UnusableFileError(
            f"has format version {document['version']}, which is newer than the {VERSION} that "
            f"this release reads; upgrade cardinf"
        )
    return document["model"], dict(members)
