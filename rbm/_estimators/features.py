"""What the transformers share."""

import warnings
from collections.abc import Callable
from typing import Any

from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from .._data.dask_chunks import Chunks
from .._data.rows import Rows
from .._data.tables import Schema
from .._linalg.arrays import Array


class FeatureMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """A transformer that takes sparse input and keeps float32."""

    _schema: Schema | None = None  # of the table that it was trained on, if its units are mixed
    _reads_gaps = True

    @property
    def _reads_tables(self) -> bool:
        """Whether its arguments ask for mixed units."""
        return False

    def _schema_for(self, X: Any) -> Schema:
        """The schema of a table to start training on."""
        return Schema.of(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _features(self, data: Rows, function: Callable[[Any], Array]) -> Any:
        """The result of `transform`, which is lazy for a Dask array."""
        own = getattr(self, "_sklearn_output_config", {})
        output = own.get("transform", get_config()["transform_output"])
        if isinstance(data.root, Chunks) and output != "default":
            warnings.warn(
                f"{output} output loads the features of all chunks into memory; to keep a lazy "
                f'Dask array, call set_output(transform="default")',
                stacklevel=4,
            )
            return data.map(function, (self._n_features_out,))
        return data.lazy_map(function, self._n_features_out)
