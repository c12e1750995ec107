"""From a model file back to its estimator."""

from pathlib import Path

from cardinf._runtime.floats import ignoring_float_errors

from .._io import codec, model_file
from .._io.files import PathLike, reading
from .machines.rbm import RBM
from .networks.classifier import DBNClassifier
from .networks.dbn import DBN
from .topics.model import TopicModel


@ignoring_float_errors
def load(path: PathLike) -> RBM | DBN | DBNClassifier | TopicModel:
    """Read a model that `save` wrote, in this release or any earlier one. No pickle is loaded.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    RBM, DBN, DBNClassifier or TopicModel
        Of the class that was saved.

    Raises
    ------
    ValueError
        If the file is truncated or damaged, is not a model, or comes from a newer release.
    """
    cure = "copy it again, or save the model again"
    with Path(path).open("rb") as file, reading(path, "is truncated or damaged", cure):
        model = codec.decode(*model_file.read(file))
        is_ours = isinstance(model, RBM | DBN | DBNClassifier | TopicModel)
        if not is_ours or not model.__sklearn_is_fitted__():
            raise ValueError("it holds no fitted model")
    loaded: RBM | DBN | DBNClassifier | TopicModel = model
    return loaded
