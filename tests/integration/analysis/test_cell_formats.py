"""Every documented cell format gives the same results, in each file format and interface."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import bitspeak
from analysis.messages import Messages
from bitspeak import metrics
from tests.helpers.cell_formats import (
    BIT_FORMATS,
    CONTAINERS,
    NUMERIC_OBSERVATION_FORMATS,
    OBSERVATION_FORMATS,
    SINGLE_SYMBOL_FORMATS,
    SYMBOL_FORMATS,
    VOCABULARY_SIZE,
    WORD_FORMATS,
)
from tests.helpers.commands import read_log

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "parquet": lambda frame, path: frame.to_parquet(path),
}
METRIC_NAMES = ("vocabulary", "entropy_bits", "topsim", "posdis", "bosdis")
ITEMS = [list(item) for item in itertools.product(range(3), repeat=2)]


@st.composite
def draw_formatted_language(draw):
    """Return a message for each item, and a function that formats a message."""
    generator = np.random.default_rng(draw(st.integers(0, 10**6)))
    kind = draw(st.sampled_from(["symbols", "bits", "single symbol"]))
    if kind == "bits":
        messages = generator.integers(2, size=(len(ITEMS), 4)).tolist()
        formats = BIT_FORMATS
    elif kind == "single symbol":
        messages = generator.integers(VOCABULARY_SIZE, size=(len(ITEMS), 1)).tolist()
        assume(len(set(map(tuple, messages))) > 2 and min(messages) < [10])
        formats = SINGLE_SYMBOL_FORMATS
    else:
        lengths = generator.integers(1, 5, size=len(ITEMS))
        messages = [generator.integers(VOCABULARY_SIZE, size=size).tolist() for size in lengths]
        formats = SYMBOL_FORMATS | WORD_FORMATS
    return messages, formats[draw(st.sampled_from(list(formats)))]


def compute_metrics(messages, observations):
    values = {"vocabulary": metrics.vocabulary(messages)}
    values["entropy_bits"] = metrics.entropy(messages)
    for name in ("topsim", "posdis", "bosdis"):
        try:
            values[name] = getattr(metrics, name)(messages, observations)
        except metrics.Undefined:
            values[name] = None
    return values


@settings(max_examples=100)
@given(
    draw_formatted_language(),
    st.sampled_from(list(OBSERVATION_FORMATS)),
    st.sampled_from(list(CONTAINERS)),
    st.sampled_from(list(WRITERS)),
)
def test_analyze_and_metrics_any_format_give_the_same_metrics(
    tmp_path_factory, language, observation_format, container, suffix
):
    messages, format_message = language
    expected = pytest.approx(compute_metrics(messages, np.array(ITEMS)))
    message_cells = list(map(format_message, messages))
    observation_cells = list(map(OBSERVATION_FORMATS[observation_format], ITEMS))
    convert = CONTAINERS[container]
    assert compute_metrics(convert(message_cells), convert(observation_cells)) == expected

    frame = pd.DataFrame({"message": message_cells, "observation": observation_cells})
    path = tmp_path_factory.mktemp("log") / f"log.{suffix}"
    WRITERS[suffix](frame, path)
    team = bitspeak.analyze(path, report=False)["teams"]["all"]
    assert {name: team[name] for name in METRIC_NAMES} == expected


@pytest.mark.parametrize(
    ("channel", "formats"),
    [
        ({"bits": 4}, BIT_FORMATS),
        ({"symbols": VOCABULARY_SIZE, "length": 3}, SYMBOL_FORMATS),
        ({"symbols": VOCABULARY_SIZE, "length": 1}, SINGLE_SYMBOL_FORMATS),
    ],
)
def test_load_any_format_gives_the_logged_messages_and_actions(train, services, channel, formats):
    env_settings = {"env_args.values": 3, "env_args.held_out": 0, "ticks": 20}
    run = train(env_settings, env="reconstruction", **channel)["run"]
    rows = read_log(run, "eval")
    parsed = Messages.from_values(rows.sent)
    messages = parsed.to_lists(parsed.codes)
    items = np.stack(rows.observation).astype(int).tolist()
    assert rows.action.nunique() > 2
    with bitspeak.load(run, services=services) as pair:
        for convert in CONTAINERS.values():
            for format_message in formats.values():
                actions = pair.act(convert(list(map(format_message, messages))))
                assert actions.tolist() == rows.action.tolist()
            for format_item in NUMERIC_OBSERVATION_FORMATS.values():
                assert pair.say(convert(list(map(format_item, items)))) == rows.sent.tolist()
        assert pair.say(torch.tensor(items, dtype=float, requires_grad=True)) == rows.sent.tolist()
        assert pair.act(torch.tensor(messages[:1])).tolist() == rows.action.tolist()[:1]
