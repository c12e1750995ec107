"""The container of a model file: an npz of plain arrays, one of which is a JSON document."""

import json
import math
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

PathLike: TypeAlias = str | os.PathLike[str]
Arrays: TypeAlias = dict[str, NDArray[Any]]

FORMAT, VERSION = "cardinf.rbm", 1
_DOCUMENT = "metadata"
_MOST_COMPRESSION = 1032  # what deflate can reach; `write` does not compress, but a user might


class UnusableFileError(ValueError):
    """A sound file that is not a model of this version. Its message is ready for the user."""


def write(path: PathLike, model: Any, arrays: Arrays) -> None:
    """Write the whole file or nothing: it is built beside `path`, and then renamed."""
    document = json.dumps({"format": FORMAT, "version": VERSION, "model": model})
    members: dict[str, Any] = {_DOCUMENT: np.frombuffer(document.encode(), np.uint8), **arrays}
    target = Path(path).resolve()  # through a symbolic link, not over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: the folder {target.parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"cannot save {path}: it is a folder; name a file")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(file: IO[bytes]) -> tuple[Any, Arrays]:
    """The model's part of the document, and the other arrays."""
    foreign = UnusableFileError("is not a saved model; load only what a model's save() wrote")
    if not b"PK".startswith(file.read(2)):
        raise foreign
    file_size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if _DOCUMENT not in members:
            raise foreign
        if sum(member.compress_size for member in members.values()) > file_size:
            raise ValueError("its arrays claim more bytes than the file has")
        text = _read_array(archive, members.pop(_DOCUMENT))
        document = json.loads(text.tobytes()) if text.dtype == np.uint8 else None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise foreign
        if document["version"] > VERSION:
            raise UnusableFileError(
                f"has format version {document['version']}, which is newer than the {VERSION} "
                f"that this release reads; upgrade cardinf"
            )
        arrays = {name: _read_array(archive, member) for name, member in members.items()}
    return document["model"], arrays


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    """Read an array once its header is known to claim no more than the file holds."""
    ratio = 1 if member.compress_type == zipfile.ZIP_STORED else _MOST_COMPRESSION
    with archive.open(member) as stream:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            raise ValueError(f"{member.filename} holds pickled objects")
        size = stream.tell() + math.prod(shape) * dtype.itemsize
        if size != member.file_size or size > ratio * member.compress_size:
            raise ValueError(f"{member.filename} does not have the size that it claims")
        stream.seek(0)
        array: NDArray[Any] = npy.read_array(stream, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
