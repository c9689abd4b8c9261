"""An agent's observation at one step: features, images, candidates, and entities in a plane."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
from PIL import Image

from analysis.formatting import format_significant
from analysis.io.env_labels import get_point_name
from analysis.io.feature_blocks import FeatureBlock, get_element_names
from analysis.io.observations import split_by_layout
from analysis.report.viewer.transmissions import Row
from bitspeak_core.arrays import Pixels
from bitspeak_core.config.particle_observations import ObservedVector
from bitspeak_core.run_directory.observations import ObservationLayout, ObservationPart

Feature = tuple[str, Any]  # name and value

MAX_FEATURES = 24
MAX_CANDIDATES = 50
MIN_VISIBLE_INTENSITY = 32  # an image with no brighter pixel would look black
POSITION_DECIMALS = 3


def format_features(features: Sequence[Feature]) -> list[str]:
    """Return "name = value" for the first MAX_FEATURES features, and the number of the others."""
    texts = [f"{name} = {_format_value(value)}" for name, value in features[:MAX_FEATURES]]
    if len(features) > MAX_FEATURES:
        texts.append(f"and {len(features) - MAX_FEATURES:,} more")
    return texts


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else format_significant(value, 3)


def encode_observation(
    row: Row, layout: ObservationLayout, role: str, candidates_part: ObservationPart | None
) -> dict[str, Any]:
    """Return `features`, `images`, `candidates` and `omitted_candidates`, without empty ones.

    Args:
        row: a row of a run's log.
        layout: the parts of the team's observation.
        role: "observer" or "explorer". Only what is visible to it is included.
        candidates_part: the part of `layout` from which an action selects an item, if any.
    """
    features: list[Feature] = []
    images: list[dict[str, str]] = []
    candidates: list[str] = []
    for part, blocks in _split_observation(row, layout, role):
        if part.picture:
            images += [_encode_image(block.values[0]) for block in blocks]
        elif part is candidates_part:
            candidates = _format_candidates(_flatten_blocks(blocks), part.shape[0])
        else:
            features += _flatten_blocks(blocks)
    observation = {
        "features": format_features(features),
        "images": images,
        "candidates": candidates[:MAX_CANDIDATES],
        "omitted_candidates": max(len(candidates) - MAX_CANDIDATES, 0),
    }
    return {key: value for key, value in observation.items() if value}


def _split_observation(
    row: Row, layout: ObservationLayout, role: str
) -> Iterator[tuple[ObservationPart, list[FeatureBlock]]]:
    """Yield each part of the layout, and its blocks that are visible to `role`."""
    vector = np.array([row["observation"]], np.float32)  # a batch of one row
    pixels = np.array([row.get("pixels") or []], np.uint8)
    for part in layout:
        blocks = split_by_layout(vector, pixels, [part], decode_attributes=True, role=role)
        yield part, list(blocks)
        vector = vector[:, part.size :]
        pixels = pixels[:, part.pixel_count :]


def _flatten_blocks(blocks: Iterable[FeatureBlock]) -> list[Feature]:
    """Return one feature per categorical block, and one per element of each numeric block."""
    features: list[Feature] = []
    for block in blocks:
        (values,) = block.values
        if block.labels:
            features.append((block.name, block.labels[int(values)]))
        else:
            names = get_element_names(block.name, values.shape)
            features += zip(names, values.ravel().tolist(), strict=True)
    return features


def _format_candidates(features: Sequence[Feature], candidate_count: int) -> list[str]:
    """Return one text per candidate, from the concatenated features of all candidates."""
    if not features:
        return []
    values = [_format_value(value) for _, value in features]
    values_per_candidate = max(len(values) // candidate_count, 1)
    texts = []
    for candidate in batched(values, values_per_candidate, strict=False):
        text = " ".join(candidate[:MAX_FEATURES])
        if len(candidate) > MAX_FEATURES:
            text += " …"
        texts.append(text)
    return texts


def _encode_image(pixels: Pixels) -> dict[str, str]:
    """Return a [height, width, channels] image as a PNG's `src`, and a `note` on any change."""
    notes = []
    values = pixels.astype(float)
    channel_count = pixels.shape[2]
    if channel_count != 3:
        values = values.mean(axis=2)
    if channel_count not in (1, 3):
        notes.append(f"mean of {channel_count} channels")
    if 0 < values.max() < MIN_VISIBLE_INTENSITY:  # such as the cell codes of a grid
        gain = 255 // values.max()
        values *= gain
        notes.append(f"brightness × {gain:.0f}")
    file = io.BytesIO()
    Image.fromarray(np.ceil(values).astype(np.uint8)).save(file, "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    return {"src": f"data:image/png;base64,{data}", "note": ", ".join(notes)}


def encode_entities(
    step_rows: Sequence[Row], vectors_by_agent: Sequence[list[ObservedVector]]
) -> list[tuple[str, str, float, float]]:
    """Return the name, kind, x and y of each entity in a particle environment.

    Args:
        step_rows: a team's rows of one step of one episode.
        vectors_by_agent: for each agent index, the meaning of each 2D vector in its observation.
            It is empty for other environments, which have no entities.
    """
    if not vectors_by_agent:
        return []
    entities: dict[int, tuple[str, str, complex]] = {}  # a position is x + yj
    for row in step_rows:
        agent_index = int(row["agent"].rpartition("_")[2])
        vectors = vectors_by_agent[agent_index]
        values = np.array(row["observation"][: 2 * len(vectors)], float).view(complex).tolist()
        positions = {
            vector: value
            for vector, value in zip(vectors, values, strict=True)
            if not vector.is_velocity
        }
        # The agent's own vector has no kind. The others are relative to the agent. If the agent
        # does not observe its own position, the first landmark is placed at the origin.
        first_vector, first_position = next(iter(positions.items()))
        agent_position = -first_position if first_vector.kind else first_position
        for vector, offset in positions.items():
            if vector.kind and vector.entity_index not in entities:
                name = get_point_name(vector, vectors)
                entities[vector.entity_index] = (name, vector.kind, agent_position + offset)
        entities[vectors[0].entity_index] = (row["agent"], "team", agent_position)
    return [
        (name, kind, round(point.real, POSITION_DECIMALS), round(point.imag, POSITION_DECIMALS))
        for _, (name, kind, point) in sorted(entities.items())
    ]
