"""The analyze command on logs that other programs wrote."""

import gzip
import json
import pickle
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import bitspeak
from bitspeak_core.errors import BadInput
from tests.helpers.commands import run_command, run_json_command


class CreatesFileOnLoad:
    def __reduce__(self):
        return open, ("opened", "w")


def test_analyze_pickle_is_rejected_without_loading(tmp_path):
    (tmp_path / "payload.pkl").write_bytes(pickle.dumps(CreatesFileOnLoad()))
    assert "is a pickle" in run_command("analyze", "payload.pkl", status=2, cwd=tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["payload.pkl"]


def test_analyze_egg_interaction_prints_working_conversion_code(tmp_path):
    items = torch.cartesian_prod(torch.arange(3), torch.arange(3))
    message = torch.eye(4)[torch.column_stack([items + 1, 0 * items[:, 0], items[:, 0]])]
    interaction = SimpleNamespace(message=message, sender_input=torch.eye(3)[items].flatten(1))
    torch.save(interaction, tmp_path / "interaction_gpu0")
    error_text = run_command("analyze", "interaction_gpu0", status=2, cwd=tmp_path).stderr
    _, code, next_command = error_text.split("\n\n")
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], cwd=tmp_path, check=True)
    arguments = next_command.partition("bitspeak")[2].split()
    output = run_command(*arguments, "--json", cwd=tmp_path).stdout
    result = json.loads(output)["teams"]["all"]
    assert (result["vocabulary"], result["posdis"]) == (9, pytest.approx(1))


def test_analyze_long_messages_counts_vocabulary(tmp_path):
    corpus = np.random.default_rng(0).integers(50, size=(30, 7200)).tolist()
    (tmp_path / "corpus.jsonl.gz").write_bytes(gzip.compress("\n".join(map(str, corpus)).encode()))
    result = bitspeak.analyze(tmp_path / "corpus.jsonl.gz", out=tmp_path / "out")
    assert result["teams"]["all"]["vocabulary"] == 30


def test_analyze_categorical_id_gives_its_information(tmp_path):
    rows = "".join(f"w{chip % 7},{chip}\n" for chip in list(range(300)) * 20)
    (tmp_path / "log.csv").write_text("message,obs_chip\n" + rows)
    result = run_json_command(
        "analyze", tmp_path / "log.csv", "--no-report", "--categorical", "obs_chip"
    )
    information = result["teams"]["all"]["signalling"]["observation_bits"]["value"]
    assert information == pytest.approx(np.log2(7), abs=0.01)
    with pytest.raises(BadInput, match="Did you mean 'obs_chip'"):
        bitspeak.analyze(tmp_path / "log.csv", report=False, categorical=["obs_chips"])
