"""The report's text and figures, and its controls in a real browser."""

import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import bitspeak
from tests.conftest import ENVS_FILE
from tests.helpers.browser import fits_viewport
from tests.helpers.commands import ROOT, read_log, run_command


def read_unescaped_text(page):
    return unescape(Path(page).read_text(encoding="utf-8"))


def read_svg_labels(figure):
    return re.findall(r">([^<>]+)</text>", read_unescaped_text(figure))


def test_report_trained_run_has_figures_links_and_episode_viewer(train, open_page):
    result = train(fault="flip:0.3@30..+mask:6-7", report=True)
    run = result["run"]
    report_path = Path(result["report"])
    assert report_path.stat().st_size < 3e6
    page = open_page(report_path)
    rows = read_log(run, "eval")
    links = [link.get_attribute("href") for link in page.locator("a").all()]
    for link in links:
        if link.startswith("#"):
            assert page.locator(link).count()
        else:
            assert (run / link).stat().st_size > 40
    for name in ("learning", "drift", "heatmap", "map", "reward", "zipf", "bits"):
        assert {f"analysis/agent/{name}.{kind}" for kind in ("svg", "pdf", "csv")} < set(links)
        assert (run / "analysis/agent" / f"{name}.png").exists()
    rewards = pd.read_csv(run / "analysis/agent/reward.csv").query("curve == 'this log'")
    assert rewards["mean"].tolist() == pytest.approx(rows.groupby("step").reward.mean().tolist())

    page.get_by_label("Step", exact=True).press("ArrowRight")
    step = rows.query("episode == 0 and step == 1").iloc[0]
    for column in ("sent", "received"):
        assert (
            "".join(page.locator(f".episode-viewer .{column}").all_text_contents()) == step[column]
        )
    assert page.locator(".episode-viewer .fixed").count() == 2
    assert "a linear Explorer" in page.content() and fits_viewport(page)


def test_lexicon_table_pages_sorts_and_searches(train, open_page):
    result = train(fault="flip:0.3", report=True)
    page = open_page(result["report"])
    counts = read_log(result["run"], "eval").received.value_counts()
    messages = page.locator(".lexicon td:first-child")
    page.get_by_label("Which messages").select_option("received")
    expect(page.locator(".lexicon output")).to_have_text(f"1 to 20 of {len(counts)}")
    page.get_by_role("button", name="Message").press("Enter")
    page.get_by_role("button", name="Next").click()
    assert messages.all_text_contents() == sorted(counts.index)[20:40]
    page.get_by_label("Search").fill(counts.index[0])
    assert page.locator(".lexicon td").all_text_contents()[:3:2] == [
        counts.index[0],
        str(counts.iloc[0]),
    ]


def test_episode_viewer_simple_tag_shows_agent_positions(train, open_page):
    result = train({"ticks": 5}, env="simple_tag", report=True)
    team = open_page(result["report"]).locator("[data-team]").first
    names = [f"adversary_{index}" for index in range(3)]
    assert team.locator(".episode-viewer h4").all_text_contents() == names
    step = json.loads(team.locator("script").text_content())["viewer"]["episodes"][0]["steps"][0]
    rows = read_log(result["run"], "eval").query("episode == 0 and step == 0")
    assert [body[0] for body in step["entities"][:4]] == [*names, "prey"]
    positions = [body[2:] for body in step["entities"][:4]]
    np.testing.assert_allclose(positions, np.stack(rows.observation.str[2:4]), atol=1e-3)


def test_report_markup_in_log_names_is_escaped(tmp_path, open_page):
    name = "=</script><img src=x onerror=attacked=1>$\\x$../.."
    rows = [
        f"{message},{name},{name}{step % 2},0,{step},{step}"
        for step, message in enumerate(["01", "10", "11"])
    ]
    (tmp_path / "log.csv").write_text(
        "\n".join([f"message,team,action,episode,obs_<b>,obs_{name}", *rows])
    )
    page = open_page(bitspeak.analyze(tmp_path / "log.csv", out=tmp_path / "out")["report"])
    assert page.locator("[data-team] h2").text_content() == f"Team {name}"
    assert f"obs_{name} = 0" in page.locator(".episode-viewer").text_content()
    assert page.evaluate("window.attacked") is None and fits_viewport(page)
    assert f",'{name}0," in (tmp_path / "out" / "team-0" / "lexicon.csv").read_text()


def test_report_run_finetuned_under_fault_describes_received_messages(default_run, train):
    finetuned = train({"record.episodes": 200}, from_run=default_run["run"], fault="mask:2-7")
    result = bitspeak.analyze(finetuned["run"])
    page = read_unescaped_text(result["report"]).replace("−", "-")
    assert (
        f"before this run's training, {finetuned['teams']['agent']['baselines']['start']:.2f}"
        in page
    )
    received_vocabulary = read_log(finetuned["run"], "eval").received.nunique()
    assert result["teams"]["agent"]["channel"]["received_vocabulary"] == received_vocabulary <= 4
    assert re.search(r"The clearest rule: bit (\d)", page)[1] in "01"
    assert "as sent" in bitspeak.compare(default_run["run"], finetuned["run"])["notes"][0]


def test_report_and_eval_command_give_same_verdict(objects_run, service_options):
    team = objects_run["teams"]["agent"]
    page = read_unescaped_text(bitspeak.analyze(objects_run["run"])["report"])
    output = " ".join(
        run_command("eval", objects_run["run"], "--trust-code", *service_options).stdout.split()
    )
    assert (team["verdict"]["learned"], team["verdict"]["messages"]) == ("yes", "help")
    for sentence in team["verdict"]["sentences"]:
        assert sentence in page and sentence in output
    assert "acting at random, 0.2" in page and "standing still" not in page + output
    assert re.search(r"is 1 when attribute\[\d\] is ", page)
    assert re.search(r'"features":\["attribute\[0\] = \d","attribute\[1\] = \d"', page)
    assert any(
        "attribute[" in label
        for label in read_svg_labels(objects_run["run"] / "analysis/agent/map.svg")
    )


def test_report_ignored_or_constant_language_omits_structure_summary(default_run, train, tmp_path):
    masked_run = train(
        {"record.episodes": 200}, from_run=default_run["run"], fault="mask:0-7", report=True
    )
    rows = [f"{number % 8:03b},{number // 8 % 2},{number % 8}" for number in range(160)]
    (tmp_path / "ignored.csv").write_text("\n".join(["message,action,obs", *rows]))
    (tmp_path / "constant.csv").write_text("message,action,obs\n01,1,1\n01,2,2\n01,1,3\n")
    pages = {"no clear sign that its messages matter": masked_run["report"]}
    for name, expected_text in (
        ("ignored", "no clear sign that actions follow"),
        ("constant", "no language"),
    ):
        pages[expected_text] = bitspeak.analyze(tmp_path / f"{name}.csv", out=tmp_path / name)[
            "report"
        ]
    for expected_text, page in pages.items():
        summary = read_unescaped_text(page).partition("<section")[0]
        assert expected_text in summary
        assert not re.search("clearest rule|closer together|Topographic", summary)


def test_report_includes_training_warning(train):
    result = train({"worlds.max_steps": 5}, env=f"{ENVS_FILE}:Cue", report=True)
    assert result["notes"][0] in read_unescaped_text(result["report"])


@pytest.mark.parametrize("name", ["six", "ten", "twelve"])
def test_report_figures_label_every_action_and_message(tmp_path, name):
    path = ROOT / "tests" / "fixtures" / "logs" / f"{name}.csv"
    bitspeak.analyze(path, out=tmp_path)
    rows = pd.read_csv(path, dtype=str)
    assert {*rows.action, *rows.message} <= set(read_svg_labels(tmp_path / "all" / "heatmap.svg"))
    if name == "twelve":
        assert {*rows.obs_colour, *rows.obs_shape} <= set(
            read_svg_labels(tmp_path / "all" / "map.svg")
        )
