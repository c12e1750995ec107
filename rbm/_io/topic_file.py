"""What a topic model has learned beside its machine, and how that is stored."""

from typing import Any, NamedTuple

from .._data.documents import Sample
from .._linalg.arrays import Array
from .._model.topic_words import Tally
from .codec import checked_amounts, checked_number


class Topics(NamedTuple):
    """A topic model's state."""

    tally: Tally
    aptness: Array  # (words, topics)
    unit: float  # the sample weight of a document that the other fields count once
    n_learned: float  # the stream's length when the topics were last learned
    is_stream: bool  # whether it began with `partial_fit`
    sample: Sample | None = None  # of a stream's documents, in memory only

    def in_units_of(self, unit: float) -> "Topics":
        """The same, counted in documents of another weight."""
        factor = self.unit / unit
        return self._replace(
            tally=self.tally.times(factor),
            unit=unit,
            sample=self.sample and self.sample.times(factor),
            n_learned=factor * self.n_learned,
        )


def pack(topics: Topics) -> dict[str, Any]:
    """The fields, each under its own name. The documents stay out, since files get shared."""
    fields = topics._asdict()
    del fields["sample"]
    tally: dict[str, Any] = fields.pop("tally")._asdict()
    return tally | fields


def unpack(stored: dict[str, Any], n_words: int, n_topics: int) -> Topics:
    """The state of a model with so many words and topics, or a ValueError."""
    counts, holders = (
        checked_amounts(stored, name, (n_words, n_topics)) for name in Tally._fields[:2]
    )
    tally = Tally(counts, holders, checked_amounts(stored, "moments", (2, n_topics)))
    unit, n_learned = (checked_number(stored, name, 0) for name in ("unit", "n_learned"))
    if not (unit and tally.n_documents):
        raise ValueError("it has learned from no documents")
    aptness = checked_amounts(stored, "aptness", counts.shape)
    return Topics(tally, aptness, unit, n_learned, stored["is_stream"] is True)
