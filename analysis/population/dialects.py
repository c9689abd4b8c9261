"""Agreement between the messages of a population's Observers on the same probe observations."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from analysis.io import cells
from analysis.io.files import open_parquet_dataset
from bitspeak_core.arrays import Floats, Ints
from bitspeak_core.run_directory.layout import RunDirectory


def compute_message_agreement(messages: Ints) -> tuple[Floats, Floats]:
    """Return the agreement of every two senders, and its chance level, as [senders, senders].

    The agreement of i and j is the fraction of observations for which they send the same message.
    Its chance level is Σ_m p_i(m) p_j(m).

    Args:
        messages: [senders, observations] message codes.
    """
    agreement = np.array([(messages == codes).mean(axis=1) for codes in messages])
    counts = np.array([np.bincount(codes, minlength=messages.max() + 1) for codes in messages])
    return agreement, counts @ counts.T / messages.shape[1] ** 2


def analyze_dialects(run: RunDirectory, team: str, observer_count: int) -> dict[str, Any]:
    """Return the agreement table at the last probe, and the mean agreement at every probe."""
    probes = open_parquet_dataset(run.get_log_directory("probe")).to_table(
        columns=["tick", "observer", "sent"], filter=pc.field("team") == team
    )
    row_ticks = probes["tick"].to_numpy()
    row_observers = probes["observer"].to_numpy()
    codes = cells.encode_distinct(probes["sent"])[0]

    ticks = np.unique(row_ticks).tolist()
    tables = []
    for tick in ticks:
        is_at_tick = row_ticks == tick
        messages = [codes[is_at_tick & (row_observers == index)] for index in range(observer_count)]
        tables.append(compute_message_agreement(np.stack(messages)))

    off_diagonal = ~np.eye(observer_count, dtype=bool)
    curve = [float(agreement[off_diagonal].mean()) for agreement, _ in tables]
    last_agreement, last_expected_agreement = tables[-1]
    return {
        "agreement": curve[-1],
        "by_chance": float(last_expected_agreement[off_diagonal].mean()),
        "at_start": curve[0],
        "table": last_agreement.tolist(),
        "curve": {"ticks": ticks, "agreement": curve},
    }
