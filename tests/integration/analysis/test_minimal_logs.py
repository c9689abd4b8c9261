"""The results and report of a log with too few rows for most metrics."""

import json

import pytest

import bitspeak


@pytest.mark.parametrize("rows", [["01,1"], ["01,1", "01,2"], ["01,1", "10,1", "11,1"]])
def test_analyze_minimal_log_gives_reasons_for_undefined_metrics(tmp_path, rows):
    (tmp_path / "log.csv").write_text("\n".join(["message,action", *rows]))
    result = bitspeak.analyze(tmp_path / "log.csv", out=tmp_path / "out")
    team = json.loads(json.dumps(result, allow_nan=False))["teams"]["all"]
    assert team["vocabulary"] == len({row[:2] for row in rows})
    assert team["action_information_bits"] == 0
    undefined = [name for name, value in team.items() if value is None]
    undefined += [f"hamming.{name}" for name in ("t", "p", "permutation_p")]
    assert all(team["reasons"][name] for name in undefined)
