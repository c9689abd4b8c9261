"""Reading logs that other programs wrote."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import bitspeak
from analysis.io.sources import LogSource
from bitspeak_core.errors import BadInput
from tests.helpers.commands import ROOT

LOGS_DIRECTORY = ROOT / "tests" / "fixtures" / "logs"
MESSAGES = [[1, 2], [0, 2], [2, 1], [1, 2]]
OBSERVATIONS = [[[0.5, 1], [2, 3]], [[4, 5], [6, 7]]] * 2


def analyze_team(path, **options):
    return bitspeak.analyze(path, report=False, **options)["teams"]["all"]


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_messages(path, cells):
    path.write_text("\n".join(["message", *cells, ""]))
    return path


def read_messages(path, **options):
    (record,) = LogSource(path, **options).read_teams().values()
    return record.sent.to_strings(record.sent.codes)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ints.csv", {"vocabulary": 12, "bits": None}),
        ("words.csv", {"vocabulary": 3}),
        ("pynan.jsonl", {"rows": 3}),
        ("cat_none.csv", {"rows": 100, "posdis": 1, "topsim": 1}),
        ("act_na.csv", {"action_information_bits": 2}),
    ],
)
def test_analyze_fixture_log_gives_known_metrics(name, expected):
    result = analyze_team(LOGS_DIRECTORY / name)
    assert {key: result[key] for key in expected} == pytest.approx(expected)


def test_source_padded_and_word_messages_are_parsed():
    assert read_messages(LOGS_DIRECTORY / "pad.jsonl") == ["[1, 2]", "[1]", "[3, 2, 0]"]
    assert read_messages(LOGS_DIRECTORY / "pad.jsonl", eos=2) == ["[1]", "[1]", "[3]"]
    assert set(read_messages(LOGS_DIRECTORY / "words.csv")) == {"go left", "stop", "wug"}


def test_source_word_as_eos_truncates_and_unused_column_is_noted(tmp_path):
    (tmp_path / "log.csv").write_text("message,count\nka mi <eos>,3\nka <eos> <pad>,1\n")
    assert read_messages(tmp_path / "log.csv", eos="<eos>") == ["[ka, mi]", "[ka]"]
    assert "not used: count" in bitspeak.analyze(tmp_path / "log.csv", report=False)["notes"][-1]


def test_analyze_word_in_numeric_column_raises_with_value():
    with pytest.raises(BadInput, match="'obs_x' holds 'missing'"):
        analyze_team(LOGS_DIRECTORY / "num_first_word.csv")


def test_analyze_last_cell_possibly_cut_is_refused():
    with pytest.raises(BadInput, match=r"'0110,ri', has no line break .* other rows have 'right'"):
        analyze_team(LOGS_DIRECTORY / "cutmid.csv")


def test_analyze_integer_weights_equal_repeated_rows():
    assert analyze_team(LOGS_DIRECTORY / "counts.csv") == analyze_team(LOGS_DIRECTORY / "plain.csv")


def test_analyze_fractional_weights_give_no_interval_or_shuffled_baseline(tmp_path):
    rows = pd.read_csv(LOGS_DIRECTORY / "counts.csv", dtype={"message": str})
    rows.assign(weight=rows.weight / 111).to_csv(tmp_path / "fractions.csv")
    weighted = analyze_team(tmp_path / "fractions.csv")["estimates"]["action_information_bits"]
    unweighted = analyze_team(LOGS_DIRECTORY / "plain.csv")["estimates"]["action_information_bits"]
    assert weighted["value"] == pytest.approx(unweighted["plug_in"])
    assert weighted["interval"] is weighted["shuffled"] is None


@pytest.mark.parametrize(("symbol_count", "length"), [(2, 4), (3, 2)])
def test_analyze_all_messages_used_clips_intervals(tmp_path, symbol_count, length):
    all_messages = [list(message) for message in np.ndindex(*[symbol_count] * length)]
    (tmp_path / "log.jsonl").write_text("".join(f"{message}\n" for message in all_messages * 4))
    estimates = analyze_team(tmp_path / "log.jsonl")["estimates"]
    assert estimates["vocabulary"]["interval"] == ((16, 16) if symbol_count == 2 else None)
    assert estimates["entropy_bits"]["interval"][1] == pytest.approx(np.log2(len(all_messages)))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "csv.gz", "jsonl.gz"])
@pytest.mark.parametrize("cell_format", ["lists", "one-hot", "tensors", "arrays", "floats"])
def test_source_any_cell_and_file_format_gives_same_record(tmp_path, suffix, cell_format):
    frame = pd.DataFrame({"message": MESSAGES, "observation": OBSERVATIONS})
    if cell_format == "one-hot":
        frame["message"] = np.eye(3)[MESSAGES].tolist()
    elif cell_format == "floats":
        frame["message"] = np.array(MESSAGES, float).tolist()
    elif cell_format == "tensors":
        frame = frame.map(lambda cell: repr(torch.tensor(cell, dtype=torch.float64)))
    elif cell_format == "arrays":
        frame = frame.map(lambda cell: repr(np.float32(cell)))
    path = tmp_path / f"log.{suffix}"
    if "jsonl" in suffix:
        frame.to_json(path, orient="records", lines=True)
    elif "csv" in suffix:
        frame.to_csv(path)
    else:
        frame.to_parquet(path)
    assert read_messages(path) == list(map(str, MESSAGES))
    np.testing.assert_array_equal(
        LogSource(path).read_teams()["all"].observations, np.reshape(OBSERVATIONS, (4, 4))
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["012", "210"], ["[0, 1, 2]", "[2, 1, 0]"]),
        (["12", "3"], ["[12]", "[3]"]),
        (["tensor(12)", "tensor(3)"], ["[12]", "[3]"]),
        (["1 -1 1", "-1 -1 1"], ["101", "001"]),
        (["[True False]", "[False False]"], ["10", "00"]),
        (["['red' 'ball']", "['cube']"], ["[red, ball]", "[cube]"]),
        (["na", "none", "ka", "mi", "1e5"], ["na", "none", "ka", "mi", "1e5"]),
        (["red ball", "red cube", "ball"], ["[red, ball]", "[red, cube]", "[ball]"]),
        (["01", "NA", "10"], ["01", "10"]),
    ],
)
def test_source_message_formats_are_parsed(tmp_path, cells, expected):
    (tmp_path / "log.csv").write_text("\n".join(["message", *cells, ""]))
    assert read_messages(tmp_path / "log.csv") == expected


def test_source_partitioned_parquet_restores_partition_columns(tmp_path):
    frame = pd.DataFrame({"message": ["001", "010", "001"], "team": list("aab"), "action": 1})
    frame.to_parquet(tmp_path / "log", partition_cols=["team", "message"])
    teams = LogSource(tmp_path / "log").read_teams()
    assert {name: record.sent.to_strings() for name, record in teams.items()} == {
        "a": ["001", "010"],
        "b": ["001"],
    }


def test_analyze_headerless_table_selects_columns_by_number(tmp_path):
    (tmp_path / "log.txt").write_text("left;2 0\nright;2 1\n")
    result = analyze_team(tmp_path / "log.txt", columns={"message": "2", "action": "1"})
    assert (result["rows"], result["action_information_bits"]) == (2, 1)


def test_source_long_json_lines_are_read(tmp_path):
    rows = [{"message": [symbol], "picture": [0.5] * 10**6} for symbol in (3, 4)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert read_messages(tmp_path / "log.jsonl") == ["[3]", "[4]"]


def test_source_unicode_and_case_variants_are_one_label(tmp_path):
    actions = ["grün", "grün", "Grün", "gru\u0308n", "grün.", "\uff47rün", "grün\0", "a", "A"]
    (tmp_path / "log.csv").write_text(
        "".join(["message,action\n", *(f"01,{action}\n" for action in actions)]), "utf-8"
    )
    assert LogSource(tmp_path / "log.csv").read_teams()["all"].action_labels == ["A", "a", "grün"]


@pytest.mark.parametrize("symbol_count", [2, 16])
def test_analyze_single_one_hot_with_eos_reads_one_symbol(tmp_path, symbol_count):
    rows = [{"message": row} for row in np.eye(16)[-symbol_count:].tolist()]
    result = analyze_team(write_json_lines(tmp_path / "log.jsonl", rows), eos=0)
    assert result["vocabulary"] == symbol_count
    assert result["entropy_bits"] == pytest.approx(np.log2(symbol_count))


def test_source_bits_option_keeps_rows_with_a_single_one(tmp_path):
    path = write_json_lines(
        tmp_path / "log.jsonl", [{"message": message} for message in np.eye(3).tolist()]
    )
    assert read_messages(path) == ["[0]", "[1]", "[2]"]
    assert read_messages(path, bits=3) == ["100", "010", "001"]


def test_source_typed_integer_is_one_symbol_and_typed_string_is_digits(tmp_path):
    path = tmp_path / "log.jsonl"
    assert read_messages(write_json_lines(path, [{"message": 12}, {"message": 21}])) == [
        "[12]",
        "[21]",
    ]
    write_json_lines(path, [{"message": "12"}, {"message": "21"}])
    assert read_messages(path) == ["[1, 2]", "[2, 1]"]


def test_source_bits_saved_as_integers_need_the_width(tmp_path):
    path = write_json_lines(
        tmp_path / "log.jsonl", [{"message": message} for message in (101, 11, 1000)]
    )
    with pytest.raises(BadInput, match="without their leading zeros"):
        read_messages(path)
    assert read_messages(path, bits=4) == ["0101", "0011", "1000"]


@pytest.mark.parametrize(
    ("cells", "split", "expected"),
    [
        (["12", "21"], "none", ["[12]", "[21]"]),
        (["12", "21"], "characters", ["[1, 2]", "[2, 1]"]),
        (["312", "2"], "characters", ["[3, 1, 2]", "[2]"]),
        (["red", "box", "red box"], "words", ["[red]", "[box]", "[red, box]"]),
    ],
)
def test_source_ambiguous_message_needs_split(tmp_path, cells, split, expected):
    path = write_messages(tmp_path / "log.csv", cells)
    with pytest.raises(BadInput, match="Give --split characters or"):
        read_messages(path)
    assert read_messages(path, split=split) == expected


def test_source_teams_share_one_reading_of_digits(tmp_path):
    (tmp_path / "log.csv").write_text("team,message\na,10\na,11\nb,3\nb,12\n")
    teams = LogSource(tmp_path / "log.csv").read_teams()
    assert teams["a"].sent.to_strings() == ["[10]", "[11]"]


def test_source_categorical_names_an_element_or_mixed_column(tmp_path):
    (tmp_path / "log.csv").write_text(
        'message,observation,obs_n\n0,"[0.5, 7]",1\n1,"[2, 9]",2\n1,"[2, 7]",many\n'
    )
    record = LogSource(tmp_path / "log.csv", categorical="observation[1],obs_n").read_teams()["all"]
    assert record.attributes == {1: ["7", "9"], 2: ["1", "2", "many"]}
    assert record.observations.tolist() == [[0.5, 0, 0], [2, 1, 1], [2, 0, 2]]


def test_source_parquet_parts_with_different_columns_are_unified(tmp_path):
    pq.write_table(pa.table({"message": ["01", "10"], "action": [0, 1]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"message": ["11"], "reward": [0.5]}), tmp_path / "1.parquet")
    record = LogSource(tmp_path).read_teams()["all"]
    assert record.actions.tolist() == [0, 1, -1]
    np.testing.assert_array_equal(record.rewards, [np.nan, np.nan, 0.5])


def test_source_numpy_files_give_messages_and_observations(tmp_path):
    np.save(tmp_path / "log.npy", np.eye(3)[MESSAGES])
    np.savez(tmp_path / "log.npz", message=MESSAGES, observation=OBSERVATIONS, seed=0)
    assert (
        read_messages(tmp_path / "log.npy")
        == read_messages(tmp_path / "log.npz")
        == list(map(str, MESSAGES))
    )
    assert LogSource(tmp_path / "log.npz").read_teams()["all"].observations.shape == (4, 4)
    np.save(tmp_path / "log.npy", [MESSAGES])
    with pytest.raises(BadInput, match=r"shape \(1, 4, 2\)"):
        read_messages(tmp_path / "log.npy")


def test_source_110_teams_reads_each(tmp_path):
    rows = "".join(f"language {index},{index % 4:02b}\n" for index in range(110))
    (tmp_path / "log.csv").write_text("team,message\n" + rows)
    teams = LogSource(tmp_path / "log.csv").read_teams()
    assert len(teams) == 110
    assert teams["language 109"].sent.to_strings() == ["01"]


def test_source_keeps_episode_numbers_agent_names_and_fractional_steps(tmp_path):
    (tmp_path / "log.csv").write_text(
        "episode,agent,step,message\n101,north,0.25,0\n130,south,0.5,1\n"
    )
    record = LogSource(tmp_path / "log.csv").read_teams()["all"]
    assert list(map(record.get_episode_label, record.episodes)) == ["101", "130"]
    assert list(map(record.get_agent_label, record.agents)) == ["north", "south"]
    assert record.steps.tolist() == [0.25, 0.5]


@pytest.mark.parametrize("actions", [["aAb", "aab"], ["1", "1.000"], ["x2y", "x²y"]])
def test_source_distinct_labels_are_not_merged(tmp_path, actions):
    rows = "".join(f"01,{action}\n" for action in actions)
    (tmp_path / "log.csv").write_text("message,action\n" + rows, "utf-8")
    assert LogSource(tmp_path / "log.csv").read_teams()["all"].action_labels == actions


def test_source_json_type_changes_late_in_the_file(tmp_path):
    rows = [{"message": "01", "action": 1}] * 20_000 + [{"message": "10", "action": "stay"}]
    record = LogSource(write_json_lines(tmp_path / "log.jsonl", rows)).read_teams()["all"]
    assert record.action_labels == ["1", "stay"]
