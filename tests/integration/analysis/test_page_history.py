"""After Back or a reload, a page's controls agree with what it shows."""

import pytest

import bitspeak
from tests.helpers.commands import QUICK_SETTINGS


def navigate_away_and_back(page):
    page.goto("data:text/html,another page")
    page.go_back()


def reload_page(page):
    page.reload()


def test_sweep_page_after_back_and_reload_keeps_selection(tmp_path, open_page):
    settings = QUICK_SETTINGS | {"ticks": 5}
    result = bitspeak.sweep(seeds=1, settings=settings, workers=1, out=tmp_path, progress=False)
    page = open_page(result["page"])
    menu = page.locator("select[name=measure]")
    (measure,) = menu.select_option(index=1)
    for navigate in (navigate_away_and_back, reload_page):
        navigate(page)
        assert menu.input_value() == measure
        assert page.locator("section:visible").get_attribute("data-measure") == measure


@pytest.mark.parametrize("navigate", [navigate_away_and_back, reload_page])
def test_report_after_navigation_controls_match_content(tmp_path, open_page, navigate):
    rows = [f"{row // 4},{row % 4},{row % 8:03b},{row % 3:03b}" for row in range(16)]
    (tmp_path / "log.csv").write_text("\n".join(["episode,step,sent,received", *rows]))
    page = open_page(bitspeak.analyze(tmp_path / "log.csv", out=tmp_path / "out")["report"])

    def get_state():
        controls = page.locator("select, input").all()
        return [control.input_value() for control in controls], page.inner_text("main")

    initial_state = get_state()
    page.get_by_label("Which messages").select_option("received")
    page.get_by_label("Search").fill("01")
    page.get_by_label("Episode", exact=True).select_option(index=2)
    page.get_by_label("Step", exact=True).fill("3")
    changed_state = get_state()
    navigate(page)
    assert get_state() in (initial_state, changed_state)
