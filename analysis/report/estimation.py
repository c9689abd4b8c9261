"""Sentences on the binning and bias correction that the analysis applied to a team's data."""

from collections.abc import Mapping
from typing import Any

from analysis.formatting import format_number

MAX_LISTED_FEATURES = 24


def describe_estimation(team: Mapping[str, Any], labels: Mapping[str, str]) -> list[str]:
    """Return sentences that name each binned feature and each bias-corrected metric.

    Args:
        team: one team's results from `analyze`.
        labels: display names of the metrics. A metric that has none is shown by its key.
    """
    sentences = []
    binned_features = team["binned_features"]
    if binned_features:
        names = "; ".join(binned_features[:MAX_LISTED_FEATURES])
        omitted_count = len(binned_features) - MAX_LISTED_FEATURES
        if omitted_count > 0:
            names += f"; and {omitted_count:,} more (binned_features in JSON)"
        sentences.append(
            f"Cut into quantile bins for disentanglement and signalling: {names}. "
            "If a column holds IDs or labels, pass it to --categorical."
        )
    plug_in_values = [
        f"{labels.get(name, name)} {format_number(estimate['plug_in'], 3)}"
        for name, estimate in (team["estimates"] | team["signalling"]).items()
        if estimate["value"] not in (None, estimate["plug_in"])
    ]
    if plug_in_values:
        sentences.append(
            "Corrected for the log's length, from these plug-in values: "
            f"{'; '.join(plug_in_values)}."
        )
    return sentences
