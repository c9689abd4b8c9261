"""Parsing the text and Parquet formats of a log, and rejecting invalid ones."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bitspeak
from analysis.io.sources import LogSource
from bitspeak_core.errors import BadInput

ROWS = [("0011", 1, 0.5), ("0011", 2, 1.25), ("1000", 2, 2.0), ("0110", 1, 1.0)]


def format_log(header="message,action,weight", row_format="{},{},{}", line_ending="\n", rows=ROWS):
    return (
        line_ending.join([header, *(row_format.format(*values) for values in rows)]) + line_ending
    )


def read_rows(directory, contents, name="log.csv", **options):
    path = directory / name
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    (record,) = LogSource(path, **options).read_teams().values()
    messages = record.sent.to_strings(record.sent.codes)
    if record.actions is None:
        return messages
    actions = [int(record.action_labels[action]) for action in record.actions]
    return list(zip(messages, actions, record.weights.tolist(), strict=True))


LOG_VARIANTS = {
    "clean": format_log(),
    "windows": "\ufeff" + format_log(line_ending="\r\n"),
    "old mac": format_log(line_ending="\r"),
    "semicolons": format_log("message;action;weight", "{};{};{}").replace(".", ","),
    "tabs": format_log("sent\taction\tweight", "{}\t{}\t{}"),
    "title": "Messages,,\n\nsep=,\n" + format_log(),
    "title alone": "Messages\n" + format_log(),
    "case and spaces": format_log(" Message , ACTION,Weight ", " {} , {}.0 ,{}"),
    "empty rows": format_log(line_ending="\n\n,,\n"),
    "concatenated": format_log(rows=ROWS[:2]) + format_log(rows=ROWS[2:]),
    "apostrophe prefix": format_log(row_format="'{},{},{}"),
    "spaced": format_log(
        rows=[(" ".join(message), action, weight) for message, action, weight in ROWS]
    ),
    "lists": format_log(
        row_format='"{}",{},{}',
        rows=[(list(map(int, message)), action, weight) for message, action, weight in ROWS],
    ),
    "truncated": format_log() + "01",
    "json lines": format_log("", '{{"Message": "{}", "action": {}, "weight": {}}}') + '{"Mess',
    "json": json.dumps(
        [
            {"message": list(map(int, message)), "action": action, "weight": weight}
            for message, action, weight in ROWS
        ]
    ),
}
LOG_VARIANTS["json lines under a comment"] = "# run 3\n// seed 0\n" + LOG_VARIANTS["json lines"]
LOG_VARIANTS["json in a fence"] = f"```json\n{LOG_VARIANTS['json']}\n```\n"
LOG_VARIANTS["csv in a fence"] = f"```csv\n{format_log()}```\n"


@pytest.mark.parametrize("variant", LOG_VARIANTS)
def test_source_file_variants_give_same_rows(tmp_path, variant):
    assert read_rows(tmp_path, LOG_VARIANTS[variant]) == ROWS


@pytest.mark.parametrize("weights", [("2.016", "3.0"), ("2.016", "1.125"), ("0.125", "3")])
def test_source_unambiguous_decimal_point_is_parsed(tmp_path, weights):
    contents = "message;action;weight\n01;1;{}\n10;1;{}\n".format(*weights)
    assert [row[2] for row in read_rows(tmp_path, contents)] == list(map(float, weights))


def test_source_parquet_maps_columns_and_rejects_truncation(tmp_path):
    data = pd.DataFrame(ROWS, columns=["Word", "move", "weight"]).to_parquet()
    assert (
        read_rows(tmp_path, data, "log.parquet", columns={"message": "word", "action": "move"})
        == ROWS
    )
    with pytest.raises(BadInput, match="damaged or truncated"):
        read_rows(tmp_path, data[:-20], "log.parquet")


def test_source_bits_option_restores_leading_zeros(tmp_path):
    stripped = format_log(rows=[(int(message), action, weight) for message, action, weight in ROWS])
    assert read_rows(tmp_path, stripped, bits=4) == ROWS
    with pytest.raises(BadInput, match=r"spreadsheet strips leading zeros.*--bits 4"):
        read_rows(tmp_path, stripped)


@pytest.mark.parametrize(
    ("contents", "error_pattern"),
    [
        ("", "empty"),
        ("message,action\n", "no (rows|messages)"),
        ("word,action\n01,1\n", "--column message=NAME"),
        ("message\n1.01E+15\n", "spreadsheet has rounded"),
        ("message;action\n1,01E+15;1\n", "spreadsheet has rounded"),
        ("message\n[0.2 0.7]\n", "0.2 is not a discrete symbol"),
        ('message\n"[1, 2, ..., 7]"\n', "shortened"),
        ('message\n"[[1, 2], [3, 4]]"\n', "must be one-hot"),
        ('{"message": "01"}\n{"mess\n{"message": "01"}\n', "line 2 is not JSON"),
        ("message\n01\nTotal\n", "'Total' is not a message"),
        ("message,action\n[0, 1],1\n", "Put quotes"),
        ('message,weight\n01,"1,234"\n', "decimals or thousands"),
        ("message;weight\n01;2.016\n10;873\n", "point of '2.016' could mark"),
        ("message\tobs_0\n01\t-1.200\n10\t0\n", "point of '-1.200' could mark"),
        ("message,weight\n01,-1\n", "0 or more"),
        ("message,reward\n01,high\n", "not a number"),
        ("message,Message\n01,10\n", "2 columns"),
        ("message,obs_0\n01,1\n10,\n", "have no 'obs_0'"),
        (format_log().encode("utf-16"), "UTF-8"),
    ],
)
def test_source_invalid_log_raises_with_cause(tmp_path, contents, error_pattern):
    with pytest.raises(BadInput, match=error_pattern):
        read_rows(tmp_path, contents)


@given(st.lists(st.lists(st.integers(0, 500), max_size=5), max_size=8))
def test_source_symbol_corpus_round_trips(tmp_path_factory, corpus):
    corpus = [*corpus, [7, 0]]
    lines = "".join(f"{json.dumps(message)}\n" for message in corpus)
    assert read_rows(tmp_path_factory.mktemp("corpus"), lines, "corpus.jsonl") == list(
        map(str, corpus)
    )


@pytest.mark.parametrize("observation", ["obs_a,obs_b", "observation"])
def test_analyze_variable_length_messages_gives_defined_metrics(tmp_path, observation):
    row_format = "{},red,{}" if "," in observation else '{},"[0, {}]"'
    rows = [row_format.format(*row) for row in (("7", 0), ("7 8", 1), ("9 9 9", 2), ("7", 0))]
    (tmp_path / "egg.csv").write_text("\n".join([f"message,{observation}", *rows]))
    team = bitspeak.analyze(tmp_path / "egg.csv", report=False)["teams"]["all"]
    assert (team["vocabulary"], team["entropy_bits"]) == (3, 1.5)
    assert team["topsim"] is None  # the three distinct observations are equidistant
    assert [team["posdis"], team["bosdis"]] == pytest.approx([1, 1])
    assert team["hamming"]["t"] is None and team["reasons"]["hamming.t"]


def test_source_object_observation_gives_named_features(tmp_path):
    rows = [
        {"message": [1, size], "observation": {"colour": colour, "size": size}}
        for size, colour in enumerate("ba")
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    record = LogSource(tmp_path / "log.jsonl").read_teams()["all"]
    assert record.feature_names == ["observation.colour", "observation.size"]
    assert record.observations.tolist() == [[1, 0], [0, 1]]
