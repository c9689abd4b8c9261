"""Figure files and axis labels."""

import re

import matplotlib as mpl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from analysis.plots.common import create_figure
from analysis.plots.labels import abbreviate_labels, format_distinct_numbers


def render_figure_files(stem):
    with create_figure(stem, None) as figure:
        axes = figure.add_subplot(xlabel="−1 ± 2 → rate γ_1 50%")
        axes.plot([0, 1], [2, 3], label="a line")
        axes.legend()
    return {suffix: stem.with_suffix(suffix).read_bytes() for suffix in (".svg", ".pdf", ".png")}


def test_figure_pdf_embeds_truetype_font_with_selectable_text(tmp_path):
    pdf = render_figure_files(tmp_path / "figure")[".pdf"]
    assert set(re.findall(rb"/FontName /[A-Z]{6}\+(\w+)", pdf)) == {b"DejaVuSans"}
    assert b"/FontFile2" in pdf and b"/ToUnicode" in pdf and b"/Type3" not in pdf


@pytest.mark.parametrize(
    "settings",
    [
        {"text.usetex": True},
        {"font.family": "serif", "pdf.use14corefonts": True, "lines.linewidth": 9},
        {"savefig.bbox": "tight", "figure.autolayout": True, "axes.facecolor": "black"},
    ],
)
def test_figure_user_settings_have_no_effect_and_are_restored(tmp_path, settings):
    expected = render_figure_files(tmp_path / "default")
    with mpl.rc_context(settings):
        original_settings = mpl.rcParams.copy()
        assert render_figure_files(tmp_path / "custom") == expected
        assert {key: mpl.rcParams[key] for key in settings} == {
            key: original_settings[key] for key in settings
        }


@given(
    st.lists(st.text("ab #1…", max_size=30).map(lambda text: f"{'x' * 20}{text}{'y' * 20}"))
    | st.lists(st.text("ab #1…", max_size=12)),
    st.integers(5, 30),
)
@example(["a b", "a  b", "a b #1", "a b"], 10)
def test_abbreviate_labels_any_labels_are_equal_only_where_inputs_are(labels, max_length):
    abbreviations = abbreviate_labels(labels, max_length)
    pairs = set(zip(labels, abbreviations, strict=True))
    assert len(pairs) == len(set(labels)) == len(set(abbreviations))
    assert all(len(text) <= max_length + len(f" #{len(labels)}") for text in abbreviations)


def test_abbreviate_labels_collision_shows_the_difference():
    labels = ["move_forward", "move_backward", "turn_left"]
    assert abbreviate_labels(labels, 10) == ["…e_forward", "…e_ba…ward", "turn_left"]


def test_format_distinct_numbers_close_values_stay_distinct():
    assert format_distinct_numbers([100001.0, 100002.0]) == ["100001", "100002"]
    assert format_distinct_numbers([-0.5, 1.00001, 1.00002]) == ["−0.5", "1.00001", "1.00002"]
