"""Reading the item files of the built-in games."""

import numpy as np
import pandas as pd
import pytest

from analysis.io.items import read_items
from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.items import ItemTable

CLEAN_CSV = "colour,size\nred,1\nblue,3\nred,3\ngreen,2\nblue,1\n"


def load_items(path, text=None, game="referential", read_as="auto", saved_part=None, columns=()):
    """Return the items in `path` after a Parquet round trip. `text`, if any, is written first."""
    if text is not None:
        path.write_bytes(text.encode())
    items = read_items(path, read_as, game, saved_part, lambda _: None, columns)
    return ItemTable.from_parquet(items.to_parquet())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace(",", ";").replace("\n", "\r\n"),
        CLEAN_CSV.replace(",", "\t").rstrip(),
        CLEAN_CSV.replace(",", ", ").replace("\ngreen", "\n\n,\ngreen") + "\n\n",
        "My items,\n\n" + CLEAN_CSV,
        CLEAN_CSV.replace("\n", ",\n"),
        "# made today\nMy items\n" + CLEAN_CSV.replace("red,3", "Red,3.0") + "red,1\n",
        "".join(
            f"{index - 1 if index else ''},{line}\n" for index, line in enumerate(CLEAN_CSV.split())
        ),
        "".join(f"item {index},{line}\n" for index, line in enumerate(CLEAN_CSV.split())),
    ],
)
def test_read_items_csv_variants_give_same_items(tmp_path, text):
    rows, part = load_items(tmp_path / "items.csv", text)
    assert rows.tolist() == [[2, 0], [0, 2], [2, 2], [1, 1], [0, 0]]
    assert part.names == ["colour", "size"]
    assert [part.get_value_labels(index) for index in (0, 1)] == [
        ["blue", "green", "red"],
        ["1", "2", "3"],
    ]


@pytest.mark.parametrize("column_count", [3, 30])
@pytest.mark.parametrize("scale", [1, 0.25])
def test_read_items_any_format_gives_same_items(tmp_path, column_count, scale):
    array = np.unique(np.random.default_rng(0).integers(9, size=(20, column_count)), axis=0) * scale
    frame = pd.DataFrame(array)
    np.save(tmp_path / "a.npy", array)
    np.savetxt(tmp_path / "b.txt", array)
    np.savetxt(tmp_path / "c.csv", array, delimiter=",")
    frame.to_csv(tmp_path / "d.csv")
    frame.to_csv(tmp_path / "e.csv", index=False, sep=";", decimal=",")
    frame.rename(columns=str).to_parquet(tmp_path / "f.parquet")
    pd.DataFrame({"vector": list(array)}).to_parquet(tmp_path / "g.parquet")
    for path in tmp_path.iterdir():
        rows, part = load_items(path)
        np.testing.assert_array_equal(rows + (part.first or 0), array, path.name)
        assert bool(part.values) == (scale == 1 and column_count == 3)


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        (CLEAN_CSV.replace("blue,3", "blue,"), "item 2 has a missing value: its 'size'"),
        (CLEAN_CSV.replace("blue,3", ",3"), "item 2 has a missing value: its 'colour'"),
        (CLEAN_CSV.replace("blue,3", "blue,NaN"), "item 2 has a missing value"),
        (CLEAN_CSV.replace("blue,3", "blue"), "Fill in the missing cells"),
        ("1,\n2,3\n4,5\n", "item 1 has a missing value"),
        (CLEAN_CSV.replace("blue,3", "blue,big"), "'big', which is not a number"),
        (CLEAN_CSV + "Total,10\n", "last row is a total"),
        ("colour,size\n", "no rows|no items"),
        ("", "empty"),
        ("0 1 . 2 1 . 0 0 . 2\n1 1 . 2 0 . 1 0 . 0\n", "EGG's format for discrimination"),
        ('{"colour": "red", "size": 1}\n{"colour": "blue", "size": 3}\n', "it is JSON"),
        ('x,y\n"1,250",1\n"2,500",1\n', "decimals or thousands"),
        ('x,y\n"1,5",1\n2.5,1\n', "one kind of decimal mark"),
        ("x,y\n1700000000.5,1\n1700000007.5,2\n", "float32 cannot resolve"),
    ],
)
def test_read_items_invalid_file_raises_with_cause(tmp_path, text, error_pattern):
    with pytest.raises(BadInput, match=error_pattern):
        load_items(tmp_path / "items.csv", text)


@pytest.mark.parametrize("separator", [" ", "\u00a0", "\u202f", "'", "\u2019"])
def test_read_items_space_or_apostrophe_separates_thousands(tmp_path, separator):
    text = "a;b\n1,5;1_200,5\n2;-13_400\n7;5\n0;1_000_000\n".replace("_", separator)
    assert load_items(tmp_path / "items.csv", text).rows[:, 1].tolist() == [1200.5, -13400, 5, 1e6]


def test_read_items_pickled_array_is_rejected(tmp_path):
    np.save(tmp_path / "items.npy", np.array([{}], object))
    with pytest.raises(BadInput, match=r"not a complete \.npy array"):
        load_items(tmp_path / "items.npy")


def test_read_items_saved_part_sets_columns_and_values(tmp_path):
    path = tmp_path / "items.csv"
    saved_part = load_items(path, CLEAN_CSV).part
    items = load_items(path, "size,colour\n3,RED\n2,green\n", saved_part=saved_part)
    assert items.rows.tolist() == [[2, 2], [1, 1]]
    with pytest.raises(BadInput, match="'colour' must be one of blue, green, red, got pink"):
        load_items(path, "colour,size\npink,1\n", saved_part=saved_part)


@pytest.mark.parametrize(
    "text",
    [
        'x,y\n"1,250.5",1\n"2,000",2\n3,1\n',
        'x,y\n1250.5,1\n"2,000",2\n3,1\n',
        "x;y\n1.250,5;1\n2.000;2\n3;1\n",
    ],
)
def test_read_items_thousands_separator_is_resolved_by_the_column(tmp_path, text):
    assert load_items(tmp_path / "items.csv", text).rows[:, 0].tolist() == [1250.5, 2000, 3]


@pytest.mark.parametrize("header", ["#id\tx\ty", "# id\tx\ty", "ID\tx\ty", "image_id\tx\ty"])
def test_read_items_id_column_is_dropped(tmp_path, header):
    rows = "".join(f"{number}\t{number / 8}\t0.5\n" for number in (70, 3, 41, 12, 9))
    assert load_items(tmp_path / "items.tsv", f"{header}\n{rows}").part.names == ["x", "y"]


def test_read_items_shuffled_row_numbers_are_dropped(tmp_path):
    numbers = np.random.default_rng(0).permutation(20)
    text = "".join(f"{number},{number / 8},0.5\n" for number in numbers)
    assert load_items(tmp_path / "items.csv", text).rows.shape == (20, 2)


def test_read_items_names_with_a_repeated_row_are_dropped(tmp_path):
    lines = [f"item {index},{line}\n" for index, line in enumerate(CLEAN_CSV.split())]
    items = load_items(tmp_path / "items.csv", "".join([*lines, lines[-1]]))
    assert items.part.names == ["colour", "size"]


def test_read_items_printed_lists_are_features(tmp_path):
    vectors = [[0.5, 1.5], [2.5, 0.25]]
    pd.DataFrame({"vector": vectors}).to_csv(tmp_path / "items.csv")
    assert load_items(tmp_path / "items.csv").rows.tolist() == vectors


def test_read_items_columns_selects_and_orders(tmp_path):
    text = "rank,colour,remark\n1,red,\n2,red,old\n3,blue,\n4,blue,\n"
    items = load_items(tmp_path / "items.csv", text, columns=["Colour", "1"])
    assert items.part.names == ["colour", "rank"]
    assert items.rows.tolist() == [[1, 0], [1, 1], [0, 2], [0, 3]]
    with pytest.raises(BadInput, match="Did you mean 'colour'"):
        load_items(tmp_path / "items.csv", columns=["color"])


def test_read_items_columns_differ_from_run_raises(tmp_path):
    saved_part = load_items(tmp_path / "items.csv", "x,y\n0.5,1\n1.5,3\n").part
    with pytest.raises(BadInput, match="column 'y' where the run's items had 'x'"):
        load_items(tmp_path / "items.csv", "y,z\n0.5,1\n1.5,3\n", saved_part=saved_part)
