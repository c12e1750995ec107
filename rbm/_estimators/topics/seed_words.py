"""Reading a topic model's `seed_words`."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FORM = "give a list of words for each seeded topic, or a dict from a topic's number to its list"


def seed_lists(seed_words: Any, n_topics: int) -> list[list[Any]]:
    """A list of words for each topic, up to the last that has any."""
    by_topic = seed_words if isinstance(seed_words, Mapping) else dict(enumerate(seed_words))
    for topic, words in by_topic.items():
        if not (_is_number(topic) and 0 <= topic < n_topics):
            raise ValueError(
                f"seed_words has topic {topic!r}, but they run from 0 to {n_topics - 1}; {_FORM}"
            )
        if isinstance(words, str | bytes) or not isinstance(words, Iterable):
            raise ValueError(f"seed_words has {words!r} for topic {topic}; {_FORM}")
    return [list(by_topic.get(topic, ())) for topic in range(max(by_topic, default=-1) + 1)]


def seed_table(seed_words: Any, shape: tuple[int, int], names: Any) -> NDArray[np.bool_]:
    """Whether each word is a seed of each topic. `names` are the columns', if they have any."""
    table = np.zeros(shape, np.bool_)
    columns = {} if names is None else {name: i for i, name in enumerate(names)}
    for topic, words in enumerate(seed_lists(() if seed_words is None else seed_words, shape[1])):
        for word in words:
            column: Any = columns.get(word) if isinstance(word, str) else word
            if not (_is_number(column) and 0 <= column < shape[0]):
                raise ValueError(
                    f"seed_words has {word!r}, which is no column of X; give numbers from 0 to "
                    f"{shape[0] - 1}, as in a vectorizer's vocabulary_, or a DataFrame's names"
                )
            table[column, topic] = True
    return table


def _is_number(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
