"""Selecting the columns of an item file in a training run."""

import pytest

from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.items import ItemTable

CLEAN_CSV = "colour,size\nred,1\nblue,3\nred,3\ngreen,2\nblue,1\n"


def test_train_columns_setting_selects_the_items(train, evaluate, tmp_path):
    (tmp_path / "items.csv").write_text(CLEAN_CSV)
    settings = {"env_args.items": str(tmp_path / "items.csv"), "env_args.columns": "[colour]"}
    run = train(settings | {"ticks": 2}, env="reconstruction")["run"]
    assert ItemTable.from_parquet((run / "items.parquet").read_bytes()).part.names == ["colour"]
    with pytest.raises(BadInput, match=r"env_args.columns is .* items were already read with"):
        evaluate(run, settings={"env_args.columns": ["size"]})
