"""Files that appear whole or not at all, and .npz files read without trusting their headers."""

import contextlib
import math
import os
import shutil
import sys
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

PathLike: TypeAlias = str | os.PathLike[str]

_LONGEST_CAUSE = 300  # libraries quote whatever they could not parse


class UnusableFileError(ValueError):
    """A sound file of the wrong kind. Its message, cure included, follows the file's name."""


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """A draft beside `path`, which takes its place if the block succeeds."""
    target = Path(path).resolve()  # through a symbolic link, not over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: the folder {target.parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"cannot save {path}: it is a folder; name a file")
    if Path(path).exists() and not Path(path).is_file():
        raise OSError(f"cannot save {path}: it is a pipe or a device; name an ordinary file")
    draft = target.with_name(f".cardinf-draft-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():  # first, so that a private file's draft is private too
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)  # once it is closed, as Windows requires
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def reading(name: object, problem: str, cure: str) -> Iterator[None]:
    """Turn a parser's failure into a ValueError that names the file, the cause and the cure."""
    try:
        yield
    except UnusableFileError as error:
        raise ValueError(f"{name} {error}") from None
    except MemoryError:  # sizes are checked first, so the file is not to blame
        raise
    except Exception as error:  # damage surfaces as any error of zipfile, zlib, json or NumPy
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = cause[:_LONGEST_CAUSE] or type(error).__name__
        raise ValueError(f"{name} {problem} ({cause}); {cure}") from error


Arrays: TypeAlias = dict[str, NDArray[Any]]

_MOST_COMPRESSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # that a method can reach
# All members together may unpack to this many bytes, plus this multiple of the file's size.
_FREE_BYTES, _MOST_GROWTH = 1 << 29, 100


def write_npz(path: PathLike, arrays: dict[str, Any], *, compress: bool = False) -> None:
    """Store arrays at exactly this path."""
    with writing(path) as file:
        (np.savez_compressed if compress else np.savez)(file, **arrays)


def read_npz(file: IO[bytes]) -> Arrays:
    """The arrays of an open file, none of which may hold a pickle."""
    file_size, archive = file.seek(0, os.SEEK_END), zipfile.ZipFile(file)
    members = archive.infolist()
    if any(member.compress_type not in _MOST_COMPRESSION for member in members):
        raise ValueError(
            "it is compressed in a way that NumPy never writes: if you repacked it, zip it again "
            "with deflate or without compression"
        )
    if sum(member.compress_size for member in members) > file_size:
        raise ValueError("its arrays claim more bytes than the file has")
    if sum(m.file_size for m in members) > (most := _FREE_BYTES + _MOST_GROWTH * file_size):
        raise ValueError(
            f"it claims to unpack to more than {most:,} bytes, which only a larger or uncompressed "
            f"file may"
        )
    return {m.filename.removesuffix(".npy"): _read_array(archive, m) for m in members}


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    name, most = member.filename, _MOST_COMPRESSION[member.compress_type] * member.compress_size
    with archive.open(member) as stream:
        if not _claimed_bytes(stream, name) + stream.tell() == member.file_size <= most:
            raise ValueError(f"{name} does not have the size that it claims")
        stream.seek(0)
        array: NDArray[Any] = npy.read_array(stream, allow_pickle=False)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.kind == "U" and array.ravel().view("u4").max(initial=0) > sys.maxunicode:
        raise ValueError(f"{name} holds characters that do not exist")
    return array


def _claimed_bytes(stream: IO[bytes], name: str) -> int:
    """Read an array's header, and return the size of the values that should follow."""
    is_old = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
    try:
        shape, _, dtype = read_header(stream)
    except MemoryError:  # how Python's parser refuses deep nesting
        raise ValueError(f"{name} has a header that cannot be parsed") from None
    if dtype.hasobject:
        raise ValueError(f"{name} holds pickled objects")
    if dtype.itemsize == 0 or min(shape, default=0) < 0:  # the product would hide any length
        raise ValueError(f"{name} claims the shape {shape} and type {dtype}")
    return math.prod(shape) * dtype.itemsize
