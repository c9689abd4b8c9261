"""The parser of the value list in `--vary KEY=VALUES`."""

import pytest

from bitspeak.cli.value_parsing import parse_values


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        (
            "fault",
            "none, burst:0.05,4,mask:0, 3+flip:0.1",
            ["none", "burst:0.05,4", "mask:0, 3+flip:0.1"],
        ),
        ("observer.hidden", "[],[8,8],4", [[], [8, 8], 4]),
        ("env_args.name", "'a,b',True,1e-3", ["a,b", True, 0.001]),
    ],
)
def test_parse_values_comma_inside_value_does_not_split_it(key, text, expected):
    assert parse_values(key, text) == expected
