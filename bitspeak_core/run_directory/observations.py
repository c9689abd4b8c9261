"""The layout of an observation. The environment server writes it, and the analysis reads it."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bitspeak_core.arrays import Bools
from bitspeak_core.errors import BadInput

# The keys of a message log's Parquet metadata.
LAYOUTS_METADATA_KEY = b"bitspeak.observations"  # by team, its ObservationLayout
ACTIONS_METADATA_KEY = b"bitspeak.actions"  # by team, the branch sizes of a compound action
# By team, the index of the part that holds the candidates, and the action that selects the first.
CANDIDATES_METADATA_KEY = b"bitspeak.candidates"
SYMBOLS_METADATA_KEY = b"bitspeak.symbols"  # the MessageSpace as text, unless it is bits

MAX_LABELS_IN_ERROR = 12
IndexRanges = Sequence[Sequence[int]]  # half-open [start, end) pairs


class ObservationPart(NamedTuple):
    """One array of an observation: continuous features, categorical attributes, or an image.

    The field names are JSON keys in stored files.

    Attributes:
        name: the part's key in the observation.
        shape: the array's shape.
        values: each attribute's cardinality, or 0 for a continuous element. It is empty if all
            the elements are continuous.
        first: each attribute's minimum value.
        one_hot: whether an attribute is one-hot encoded, rather than one integer.
        picture: whether the part is a uint8 image of [height, width, channels].
        names: the column names along the last axis, if an items file provides them.
        labels: for each of those columns, the labels of its values if they are text.
        unseen: the elements that are hidden from the Observer. An image counts as one element.
        shown: the elements that are visible to the Explorer.
    """

    name: str
    shape: Sequence[int]
    values: Sequence[int] = ()
    first: Sequence[int] = ()
    one_hot: bool = False
    picture: bool = False
    names: Sequence[str] = ()
    labels: Sequence[Sequence[str]] = ()
    unseen: IndexRanges = ()
    shown: IndexRanges = ()

    @property
    def size(self) -> int:
        """The number of elements that the part has in the vector observation."""
        if self.picture:
            return 0
        return sum(self.values) if self.one_hot else math.prod(self.shape)

    @property
    def pixel_count(self) -> int:
        """Height times width times channels for an image, and otherwise 0."""
        return math.prod(self.shape) if self.picture else 0

    def get_value_labels(self, attribute_index: int) -> Sequence[str]:
        """Return the label of each value of an attribute, which by default is its number."""
        if self.labels:
            labels = self.labels[attribute_index % len(self.labels)]
            if labels:
                return labels
        return [
            str(self.first[attribute_index] + offset)
            for offset in range(self.values[attribute_index])
        ]

    def encode_labels(self, attribute_index: int, labels: Sequence[str]) -> list[int]:
        """Return the index of each label among an attribute's values, or raise BadInput.

        An exact match takes precedence over one that ignores letter case.
        """
        valid_labels = self.get_value_labels(attribute_index)
        index_by_label = {label.casefold(): index for index, label in enumerate(valid_labels)}
        index_by_label |= {label: index for index, label in enumerate(valid_labels)}
        indices = []
        for label in labels:
            key = label if label in index_by_label else label.casefold()
            if key not in index_by_label:
                raise BadInput(
                    f"'{self._get_attribute_name(attribute_index)}' must be one of "
                    f"{_format_labels(valid_labels)}, got {label}"
                )
            indices.append(index_by_label[key])
        return indices

    def get_visibility_mask(self, role: str) -> Bools:
        """Return [size] flags of the elements that `role` observes, or [1] for an image."""
        is_observer = role == "observer"
        is_listed = np.zeros(self.size or 1, bool)
        for start, end in self.unseen if is_observer else self.shown:
            is_listed[start:end] = True
        return ~is_listed if is_observer else is_listed

    def _get_attribute_name(self, attribute_index: int) -> str:
        if self.names:
            return self.names[attribute_index % len(self.names)]
        return f"{self.name}[{attribute_index}]"


ObservationLayout = Sequence[ObservationPart]


def _format_labels(labels: Sequence[str]) -> str:
    text = ", ".join(labels[:MAX_LABELS_IN_ERROR])
    return f"{text}, …" if len(labels) > MAX_LABELS_IN_ERROR else text


def pack_layouts(layouts: Mapping[str, ObservationLayout]) -> str:
    """Return each team's layout as JSON."""
    return json.dumps({team: [part._asdict() for part in parts] for team, parts in layouts.items()})


def unpack_layouts(text: str | bytes) -> dict[str, ObservationLayout]:
    """Return each team's layout from the JSON of `pack_layouts`."""
    return {
        team: [ObservationPart(**fields) for fields in parts]
        for team, parts in json.loads(text).items()
    }
