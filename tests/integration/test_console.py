"""`bitspeak watch`, with real runs, its HTTP server and a browser."""

import json
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException
from urllib.parse import quote, urlsplit

import pytest
from playwright.sync_api import expect

import bitspeak
from tests.conftest import CUSTOM_CODE_FILE, ENVS_FILE, STORED_RUNS
from tests.helpers.browser import fits_viewport
from tests.helpers.commands import (
    QUICK_SETTINGS,
    assert_same_run,
    format_set_options,
    get_error_output,
    read_log,
    read_run_record,
    send_http_request,
    start_process,
    wait_until,
)
from tests.helpers.training_process import TrainingProcess

ALL_SERVICES_RUNNING = re.compile("(✓ running.*){3}", re.DOTALL)
SMALL_GAME = {"env": "reconstruction", "env_args.attributes": 2, "env_args.values": 4}
# For each kind of run: its settings, and text that the episode viewer must show.
REPLAY_CASES = {
    "teams": ({"env": "simple_tag"}, "adversary_2"),
    "teammates": ({"env": f"{CUSTOM_CODE_FILE}:Relay"}, " to "),
    "symbols": (SMALL_GAME | {"symbols": 5, "length": 3}, "Observer sees"),
    "variable_length": (
        {"env": "referential", "symbols": 4, "length": 2, "variable_length": True},
        "chosen",
    ),
    "populations": (SMALL_GAME | {"population.observers": 2}, "and Explorer 0"),
    "images": (
        {"env": f"{ENVS_FILE}:ImageEnv", "ticks": 12, "record.episodes": 2},
        "Observer sees",
    ),
}


@pytest.fixture
def training(tmp_path):
    """A slow TrainingProcess whose only checkpoint is that of tick 0."""
    run = tmp_path / "run"
    options = format_set_options(QUICK_SETTINGS | {"ticks": 10**5})
    with TrainingProcess(run, *options, "--out", run, "--pace=10") as process:
        assert process.wait_for_tick(1)
        yield process


@pytest.fixture(scope="module")
def finished_run(train):
    return train()["run"]


@pytest.fixture(scope="module")
def console_url(finished_run):
    """The URL of the finished run's console, with its token."""
    return bitspeak.watch(finished_run)["url"]


def get_mask_button(page, bit_index):
    return page.get_by_role("button", name=f"Mask bit {bit_index}")


def submit_fault_argument(page, argument):
    page.get_by_label("Fault argument").fill(argument)
    page.get_by_label("Fault argument").press("Enter")


def get_http_status(*arguments, **options):
    status, _ = send_http_request(*arguments, **options)
    return status


@contextmanager
def open_stalled_connection(url):
    """Hold a connection that has sent 500 requests for the page, and reads no response."""
    url_parts = urlsplit(url)
    request = f"GET /?{url_parts.query} HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with socket.create_connection((url_parts.hostname, url_parts.port)) as connection:
        connection.sendall(request.encode() * 500)
        yield


def test_console_fault_controls_survive_kill_and_config_repeats_run(open_page, train, tmp_path):
    run = tmp_path / "run"
    settings = QUICK_SETTINGS | {
        "ticks": 900,
        "fault": "mask:5-7+flip:0.01",
        "checkpoint.ticks": 50,
    }
    with TrainingProcess(run, *format_set_options(settings), "--out", run, "--pace=4") as training:
        wait_until(lambda: read_run_record(run).get("tick", 0) > 0)
        with start_process("watch", run, "--json") as console:
            url = json.loads(console.stdout.readline())["url"]
            page = open_page(url)
            channel = page.locator("#channel")
            mask_button = get_mask_button(page, 2)
            expect(page.locator("#processes")).to_have_text(ALL_SERVICES_RUNNING)

            # The buttons toggle masks.
            mask_button.click()
            expect(channel).to_have_text("mask:5-7 + flip:0.01 + mask:2")
            expect(mask_button).to_have_attribute("aria-pressed", "true")
            get_mask_button(page, 0).dblclick()  # masks, and immediately unmasks
            get_mask_button(page, 6).press("Space")
            expect(channel).to_have_text("mask:5,7 + flip:0.01 + mask:2")

            # The form shows an invalid fault as text, and adds a valid one.
            page.get_by_label("Kind of fault").select_option("drop")
            submit_fault_argument(page, "<b>2")
            expect(page.locator("#fault-result")).to_contain_text("bad fault 'drop:<b>2'")
            submit_fault_argument(page, "0.5")
            expect(channel).to_contain_text("drop:0.5")
            expect(page.locator("#returns")).to_contain_text("drop:0.5")
            expect(page.locator("#legend")).to_contain_text("standing still")
            expect(page.locator(".episode-viewer canvas")).to_be_visible()
            assert fits_viewport(page)

            # A stalled client does not block the others.
            with open_stalled_connection(url):
                mask_button.click()
                expect(channel).not_to_contain_text("mask:2")

            # The page follows a stopped service, a killed run and its resumption.
            os.kill(training.get_pids()["observer"], signal.SIGSTOP)
            expect(page.locator("#observer")).to_contain_text("silent")
            os.kill(read_run_record(run)["services"]["observer"]["pid"], signal.SIGCONT)
            training.process.kill()
            expect(page.locator("#advice")).to_contain_text("bitspeak train --resume")
            expect(mask_button).to_be_disabled()
            train(base={}, resume=run, out=None, report=True)
            expect(page.locator("#state")).to_have_text("Finished.")
            expect(page.locator("#tick")).to_have_text("Showing tick 899 of 900")

            # The log shows the mask, except where a later fault can alter the masked bit.
            rows = read_log(run)
            masked_rows = rows[rows.faults.str.contains("mask:2")]
            is_mask_last = masked_rows.faults.str.endswith("mask:2")
            assert set(masked_rows.received.str[2][is_mask_last]) == {"0"}
            assert "1" in set(masked_rows.sent.str[2])

            # The replay agrees with the log.
            mask_tick = masked_rows.tick.min()
            page.get_by_label("Tick", exact=True).fill(str(mask_tick))
            expect(channel).to_have_text("mask:5-7 + flip:0.01 + mask:2")
            logged_row = rows[rows.tick == mask_tick].iloc[0]
            latest_cells = page.locator("#transmissions tbody tr").first.locator("td")
            assert latest_cells.all_text_contents()[2:] == [logged_row.sent, logged_row.received]

            console.send_signal(signal.SIGINT)
            assert console.wait(30) == 0
    assert f"mask:2@{mask_tick}.." in (run / "report.html").read_text(encoding="utf-8")
    assert_same_run(run, train(base={}, config=run / "config.toml")["run"])


def test_console_repeated_submission_adds_fault_once(training, open_page):
    page = open_page(bitspeak.watch(training.run)["url"])
    page.get_by_label("Kind of fault").select_option("flip")
    page.get_by_label("Fault argument").fill("0.1")
    page.get_by_role("button", name="Add the fault").dblclick(delay=100)
    expect(page.locator("#channel")).to_have_text("flip:0.1")
    expect(page.locator("#fault-result")).to_contain_text("Saved at tick")
    page.get_by_label("Fault argument").press("Enter")
    expect(page.locator("#fault-result")).to_contain_text("already has flip:0.1")
    assert bitspeak.status(training.run)["faults"] == ["flip:0.1"]
    assert bitspeak.fault(training.run, "flip:0.1")["faults"] == ["flip:0.1"] * 2


def test_console_unmask_during_recovery_takes_effect(training, open_page):
    run = training.run
    page = open_page(bitspeak.watch(run)["url"])
    mask_button = get_mask_button(page, 2)
    assert training.wait_for_tick(20)
    mask_tick = bitspeak.fault(run, "mask:2-3")["tick"]
    expect(mask_button).to_have_attribute("aria-pressed", "true")
    assert training.send_signal("observer")
    wait_until(lambda: "recovery" in read_run_record(run))
    mask_button.click()
    expect(page.locator("#fault-result")).to_contain_text("Saved at tick")
    expect(mask_button).to_have_attribute("aria-pressed", "false")
    expect(page.locator("#advice")).to_contain_text("Observer died or stopped answering. Restored")
    recovery = read_run_record(run)["recovery"]
    assert recovery["restored_tick"] == 0
    assert recovery["furthest_tick"] >= mask_tick
    assert training.wait_for_tick(recovery["furthest_tick"] + 1)
    assert bitspeak.status(run)["faults"] == ["mask:3"]


def test_watch_interrupted_with_open_page_exits_cleanly_and_disables_controls(training, open_page):
    with start_process("watch", training.run, "--json") as console:
        url = json.loads(console.stdout.readline())["url"]
        page = open_page(url)
        expect(page.locator("#processes")).to_have_text(ALL_SERVICES_RUNNING)

        def request_until_refused():
            with suppress(OSError, HTTPException):
                while True:
                    send_http_request(url, "/episodes", query="team=agent&tick=5")

        training.process.send_signal(signal.SIGSTOP)  # so that the injection stays pending
        get_mask_button(page, 2).click()
        with ThreadPoolExecutor() as pool:
            for _ in range(3):
                pool.submit(request_until_refused)
            assert get_http_status(url) == 200
            console.send_signal(signal.SIGINT)
            assert console.wait(90) == 0
        assert "Traceback" not in console.stderr.read()
    expect(page.locator("#state")).to_contain_text("Disconnected")
    expect(page.locator("#processes")).not_to_contain_text("running")
    assert page.locator(":is(button, input, select):enabled").count() == 0


@pytest.mark.parametrize("kind", REPLAY_CASES)
def test_console_finished_run_is_replayed(open_page, train, kind, capsys):
    settings, expected_text = REPLAY_CASES[kind]
    expected_image_count = 1 if kind == "images" else 0
    result = train({"ticks": 50} | settings, watch=True)
    assert result["url"] in capsys.readouterr().err
    page = open_page(result["url"])
    expect(page.locator("#tick")).to_contain_text(f"Showing tick {result['tick'] - 1} ")
    expect(page.locator(".episode-viewer")).to_contain_text(expected_text)
    assert page.locator(".episode-viewer img").count() == expected_image_count
    assert page.locator("#lexicon td").first.text_content() in set(read_log(result["run"]).sent)
    page.get_by_role("button", name="Replay").click()
    expect(page.locator("#tick")).to_contain_text(re.compile(r"Showing tick \d "))
    assert fits_viewport(page)


def test_console_format_1_run_is_replayed(open_page):
    page = open_page(bitspeak.watch(STORED_RUNS / "format-1" / "simple")["url"])
    expect(page.locator("#tick")).to_contain_text("Showing tick 39 ")
    expect(page.locator(".episode-viewer")).to_contain_text("Observer sees")


def test_server_local_request_with_token_is_accepted(console_url):
    assert console_url.startswith("http://127.0.0.1:")
    assert get_http_status(console_url) == 200
    # Behind a forwarded port, the headers name a different port.
    assert get_http_status(console_url, Host="localhost:1", Origin="http://localhost:1") == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [("/", None), ("/state", None), ("/wire", None), ("/episodes", None), ("/fault", "{}")],
)
def test_server_invalid_token_host_or_origin_is_forbidden(console_url, path, body):
    port = urlsplit(console_url).port
    url_without_token, _, _ = console_url.partition("?")
    url_with_wrong_token = console_url + quote("é")
    assert get_http_status(url_without_token, path, body) == 403
    assert get_http_status(url_with_wrong_token, path, body) == 403
    assert get_http_status(console_url, path, body, Host=f"example.org:{port}") == 403
    assert get_http_status(console_url, path, body, Origin=f"http://127.0.0.1:{port + 1}") == 403


@pytest.mark.parametrize("path", ["/config.toml", "/../run.json"])
def test_server_run_files_are_not_served(console_url, path):
    assert get_http_status(console_url, path) == 404


def test_server_malformed_request_is_bad_request(console_url):
    assert get_http_status(console_url, "/wire", query="team=agent&tick=x") == 400
    assert get_http_status(console_url, "/fault", "[") == 400


def test_server_fault_for_finished_run_is_rejected(console_url):
    _, body = send_http_request(console_url, "/fault", '{"specs": ["mask:0"]}')
    assert b"accepts no fault" in body


def test_watch_port_in_use_is_rejected(finished_run, console_url):
    port = urlsplit(console_url).port
    assert "cannot listen on port" in get_error_output("watch", finished_run, "--port", port)


def test_watch_directory_without_run_is_rejected(tmp_path):
    assert "not a run directory" in get_error_output("watch", tmp_path)
