"""Writing .npz files, and reading them without trusting their headers."""

import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .files import PathLike, writing

Arrays: TypeAlias = dict[str, NDArray[Any]]

_MOST_COMPRESSION = 1032  # what deflate can reach


def write_npz(path: PathLike, arrays: dict[str, Any], *, compress: bool = False) -> None:
    """Store arrays at exactly this path."""
    with writing(path) as file:
        (np.savez_compressed if compress else np.savez)(file, **arrays)


class NpzReader(Mapping[str, NDArray[Any]]):
    """The arrays of an open file. Each is read on request, and none may hold a pickle."""

    def __init__(self, file: IO[bytes]) -> None:
        file_size = file.seek(0, os.SEEK_END)
        self._archive = zipfile.ZipFile(file)
        self._members = {m.filename.removesuffix(".npy"): m for m in self._archive.infolist()}
        if sum(member.compress_size for member in self._members.values()) > file_size:
            raise ValueError("its arrays claim more bytes than the file has")

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, name: str) -> NDArray[Any]:
        member = self._members[name]
        ratio = 1 if member.compress_type == zipfile.ZIP_STORED else _MOST_COMPRESSION
        with self._archive.open(member) as stream:
            is_old = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
            if dtype.hasobject:
                raise ValueError(f"{name} holds pickled objects")
            size = stream.tell() + math.prod(shape) * dtype.itemsize
            if size != member.file_size or size > ratio * member.compress_size:
                raise ValueError(f"{name} does not have the size that it claims")
            stream.seek(0)
            array: NDArray[Any] = npy.read_array(stream, allow_pickle=False)
        return array.astype(array.dtype.newbyteorder("="), copy=False)
