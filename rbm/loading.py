"""From a model file back to its estimator."""

from pathlib import Path

from sklearn.utils.validation import check_is_fitted

from . import archive, storage
from .classifier import DBNClassifier
from .dbn import DBN
from .files import PathLike
from .models import RBM
from .presets import MSRRBM, CaRBM, SpRBM

_CLASSES = {cls.__name__: cls for cls in (RBM, SpRBM, MSRRBM, CaRBM, DBN, DBNClassifier)}


def load(path: PathLike) -> RBM | DBN | DBNClassifier:
    """Read a model that `save` wrote, in this release or any earlier one. No pickle is loaded.

    Raises
    ------
    ValueError
        If the file is truncated or damaged, is not a model, or comes from a newer release.
    """
    with Path(path).open("rb") as file:
        try:
            model: RBM | DBN | DBNClassifier = storage.decode(*archive.read(file), _CLASSES)
            check_is_fitted(model)
        except archive.UnusableFileError as error:
            raise ValueError(f"{path} {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # damage surfaces as any error of zipfile, zlib, json or NumPy
            raise ValueError(
                f"{path} is truncated or damaged ({type(error).__name__}: {error}); copy it "
                f"again, or save the model again"
            ) from error
    return model
