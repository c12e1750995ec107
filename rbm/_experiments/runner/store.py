"""The folder of finished work, from which a killed run resumes."""

import hashlib
import json
import os.path
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from ..._estimators.loading import load
from ..._io.files import writing
from ..._model.units import __version__

Json: TypeAlias = dict[str, Any]

_MOST_RECORD_BYTES = 1 << 22


@dataclass(frozen=True)
class Store:
    """Records and models, each in a file named by its step and by a hash of all its settings.

    The hash covers the version too, so that no table mixes the fits of two. Files appear whole or
    not at all, so several runs can share a store.
    """

    folder: Path
    verbose: bool = False  # whether the models that are trained for it show progress bars

    def read(self, step: str, settings: Json) -> Json | None:
        """The record of a step, if it has finished."""
        path = self._path(step, settings, ".json")
        if not path.exists():
            return None
        with path.open("rb") as file:
            content = file.read(_MOST_RECORD_BYTES + 1)
        try:
            return _parse_record(content, settings)
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"{path} is damaged; delete it, and its step will run again. The cause: {error}"
            ) from error

    def write(self, step: str, settings: Json, record: Json) -> None:
        """Keep the record of a step, with a checksum: JSON with a wrong digit still parses."""
        stored = json.loads(json.dumps(record, allow_nan=False))  # as `read` will see it
        text = json.dumps(stored | {"checksum": _digest(stored)})
        write_text(self._path(step, settings, ".json"), text)

    def model(self, step: str, settings: Json, train: Callable[[], Any]) -> Any:
        """The model of a step, which is trained unless it is here."""
        path = self._path(step, settings, ".npz")
        if not path.exists():
            with warnings.catch_warnings():  # a search tries hopeless settings too
                warnings.filterwarnings("ignore", ".* has learned next to nothing")
                train().save(path)
        try:
            return load(path)
        except ValueError as error:
            raise ValueError(f"{path} is damaged; delete it, and it is trained again") from error

    def require_shared(self, client: Any) -> None:
        """Raise unless each of a Dask client's workers sees this folder, where steps meet."""
        with tempfile.NamedTemporaryFile(dir=self.folder) as probe:
            sees = client.run(os.path.exists, probe.name)
        if not sees:
            raise ValueError("the scheduler has no workers; start some first")
        if blind := sorted(worker for worker, exists in sees.items() if not exists):
            raise ValueError(
                f"worker {blind[0]} cannot see {self.folder}; choose an --out that all machines "
                f"share under the same path"
            )

    def _path(self, step: str, settings: Json, suffix: str) -> Path:
        return self.folder / f"{step}-{_digest(settings | {'cardinf': __version__})}{suffix}"


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _parse_record(content: bytes, settings: Json) -> Json:
    if len(content) > _MOST_RECORD_BYTES:
        raise ValueError(f"it has more than {_MOST_RECORD_BYTES:,} bytes")
    match record := json.loads(content):
        case {"settings": found, "result": _, "commit": _, "seconds": int() | float()}:
            checksum = record.pop("checksum", None)
        case _:
            raise ValueError("it lacks a field")
    if found != settings or checksum != _digest(record):
        raise ValueError("it has changed since it was written")
    return dict(record)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8, ending in a newline."""
    with writing(path) as file:
        file.write(f"{text}\n".encode())
