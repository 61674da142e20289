"""Named arrays in one .npz file. Nothing is ever pickled or unpickled."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from ltr_cli.core.errors import UserError
from ltr_cli.core.files import write_atomically
from ltr_cli.core.outputs import OutputGuard

type Arrays = dict[str, NDArray[Any]]


def save_arrays(path: Path, arrays: Arrays, compressed: bool = True) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        (np.savez_compressed if compressed else np.savez)(file, allow_pickle=False, **arrays)


class Storable(ABC):
    """An object that is stored as named arrays, as every kind of ranker is."""

    is_compressible: ClassVar[bool] = True
    """False where compression would cost more time than it saves space."""

    @abstractmethod
    def to_arrays(self) -> Arrays: ...

    def write(self, path: Path) -> None:
        """As `save`, but replaces any file."""
        save_arrays(path, self.to_arrays(), self.is_compressible)

    def save(self, path: str | Path, force: bool = False) -> None:
        """Writes one file. Without `force`, it replaces only a file that `save` wrote, and it
        never replaces a file of a finished run."""
        try:
            with OutputGuard("save", force=force).write(Path(path)) as temporary_path:
                self.write(temporary_path)
        except UserError as error:  # The guard words its advice for the command line.
            message = str(error).replace("`ltr save`", "`save`")
            raise UserError(message.replace("add --force", "pass force=True")) from None


@contextmanager
def load_arrays(path: Path, description: str) -> Iterator[Arrays]:
    """Yields the file's arrays. A missing or malformed array in the block raises `UserError`."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
        yield arrays
    except UserError:
        raise
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError, zlib.error) as error:
        raise UserError(
            f"{path}: not {description} that ltr stored, or a damaged one. Run the spec again"
        ) from error


def get_field_arrays(prefix: str, instance: Any) -> Arrays:
    """Returns the fields of a dataclass, named `prefix`/FIELD."""
    return {f"{prefix}/{field.name}": getattr(instance, field.name) for field in fields(instance)}


def select_by_prefix(prefix: object, arrays: Arrays) -> Arrays:
    """Returns the arrays named `prefix/name`, keyed by `name`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): arrays[name] for name in arrays if name.startswith(start)}
