"""A report shows the log's exact data, or states which subset it shows."""

import itertools

import pandas as pd
import pytest
from playwright.sync_api import expect

import bitspeak

ACTIONS = ["move_slowly_forward_again", "move_slowly_backward_again", "left", "right"]


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("navigation")
    rows = []
    for episode, step, agent in itertools.product(range(101, 131), range(1, 9), ["north", "south"]):
        index = (episode + step + (agent == "south")) % 4
        rows.append((episode, step, agent, f"{index:02b}", ACTIONS[index], 1234, 100000 + index))
    columns = ["episode", "step", "agent", "message", "action", "reward", "obs_x"]
    pd.DataFrame(rows, columns=columns).to_csv(directory / "log.csv", index=False)
    bitspeak.analyze(directory / "log.csv", out=directory / "out")
    return directory / "out"


def test_map_csv_has_full_labels_and_exact_values(report_directory):
    points = pd.read_csv(report_directory / "all" / "map.csv", dtype={"message": str})
    expected = {(f"{index:02b}", 100000 + index, action) for index, action in enumerate(ACTIONS)}
    assert set(points.itertuples(index=False, name=None)) == expected


def test_heatmap_csv_many_actions_has_full_labels(tmp_path):
    actions = [f"press_the_lever_{index}_of_the_long_panel" for index in range(30)]
    rows = [f"{index:05b},{action}" for index, action in enumerate(actions)] * 3
    (tmp_path / "log.csv").write_text("\n".join(["message,action", *rows]))
    bitspeak.analyze(tmp_path / "log.csv", out=tmp_path / "out")
    _, *columns, last_column = pd.read_csv(tmp_path / "out" / "all" / "heatmap.csv").columns
    assert set(columns) < set(actions)
    assert last_column == f"{30 - len(columns)} other actions"


def test_episode_viewer_shows_logged_numbers_and_every_agent(report_directory, open_page):
    page = open_page(report_directory / "report.html")
    viewer = page.locator(".episode-viewer")
    assert viewer.locator("option").all_text_contents() == [
        f"Episode {episode}" for episode in range(101, 105)
    ]
    assert "4 of the 30 episodes" in page.content()
    expect(viewer.locator("output")).to_have_text("step 1 of 8")
    assert viewer.locator("h4").all_text_contents() == ["north", "south"]
    assert "".join(viewer.locator(".sent").all_text_contents()) == "10" + "11"
    assert viewer.locator("dd").all_text_contents()[:3] == ["left", "1,234", "obs_x = 100002"]
