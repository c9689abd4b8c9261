"""Which agents send to which, from a table with a row for each delivered message."""

from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

MAX_TRANSCRIPT_EPISODES = 3
MAX_LINES_PER_EPISODE = 120


def count_links(deliveries: pa.Table) -> list[dict[str, Any]]:
    """Return each `speaker` and `listener`'s count of `messages`, and the fraction `altered`."""
    is_altered = pc.not_equal(deliveries["sent"], deliveries["heard"]).cast(pa.int8())
    links = (
        deliveries.select(["speaker", "listener"])
        .append_column("altered", is_altered)
        .group_by(["speaker", "listener"], use_threads=False)
        .aggregate([("altered", "count"), ("altered", "mean")])
        .rename_columns({"altered_count": "messages", "altered_mean": "altered"})
    )
    return sorted(
        links.to_pylist(),
        key=lambda link: (
            get_agent_sort_key(link["speaker"]),
            get_agent_sort_key(link["listener"]),
        ),
    )


def get_agent_sort_key(agent: str) -> tuple[int, str]:
    """Return a key that sorts agent_10 after agent_9."""
    return len(agent), agent


def build_transcript(deliveries: pa.Table) -> list[dict[str, Any]]:
    """Return the first episodes, with their first deliveries (`lines`) and totals (`of`)."""
    episodes = pc.unique(deliveries["episode"])[:MAX_TRANSCRIPT_EPISODES]
    rows = deliveries.filter(pc.is_in(deliveries["episode"], episodes))
    order = pc.sort_indices(pc.index_in(rows["episode"], episodes))
    transcript = []
    for episode, group in groupby(rows.take(order).to_pylist(), key=lambda row: row["episode"]):
        lines = list(group)
        transcript.append(
            {"episode": episode, "lines": lines[:MAX_LINES_PER_EPISODE], "of": len(lines)}
        )
    return transcript
