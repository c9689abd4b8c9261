"""The console's latency and overhead, in Chromium. Parts: latency, overhead, memory, animation."""

import io
import json
import os
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import psutil
from PIL import Image

from benchmarks.common import (
    BYTES_PER_MB,
    format_median_range,
    get_pss,
    get_rss,
    print_row,
    run_parts,
)
from tests.helpers.browser import FLAGS, find_system_browser, launch_chromium
from tests.helpers.commands import ROOT, read_run_record, start_process, wait_until

CLICK_COUNT = 40
OVERHEAD_TRIAL_COUNT = 14
ANIMATION_FRAME_COUNT = 56
BIT_CLICKED_AT_FRAME = {8: 2, 10: 3, 12: 4, 14: 5, 16: 6, 18: 7}
BIT_BUTTONS = "#positions button"

# Returns the milliseconds from a click to the first frame that shows it in a received message.
TIME_CLICK_SCRIPT = """async (button) => {
  const isMasked = () => button.lastChild.classList.contains("fixed");
  const wasMasked = isMasked();
  const start = performance.now();
  button.click();
  while (isMasked() === wasMasked) {
    if (performance.now() > start + 5000) throw new Error("the click had no effect within 5 s");
    await new Promise(requestAnimationFrame);
  }
  return performance.now() - start;
}"""


@contextmanager
def start_run_with_console(run, *train_flags):
    """Start training and its console, and yield the console's URL and `psutil.Process`."""
    with start_process("train", "--out", run, *train_flags) as training:
        wait_until(lambda: read_run_record(run).get("tick"))
        with start_process("watch", run, "--json") as console:
            yield json.loads(console.stdout.readline())["url"], psutil.Process(console.pid)
        assert training.poll() is None, "the run ended before the measurement did"


@contextmanager
def open_console_page(run, *train_flags):
    """Start training, and yield a Playwright page that shows its console, and the URL."""
    with launch_chromium() as browser, start_run_with_console(run, *train_flags) as (url, _):
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(url)
        page.wait_for_selector("#transmissions td")
        yield page, url


def measure_latency(directory):
    rng = np.random.default_rng(0)
    for env in ("simple", "simple_tag"):
        with open_console_page(directory / env, "--ticks=1000000", f"--env={env}") as (page, _):
            seconds = []
            for _ in range(CLICK_COUNT):
                time.sleep(rng.uniform(0.2, 0.5))
                milliseconds = page.locator(BIT_BUTTONS).nth(3).evaluate(TIME_CLICK_SCRIPT)
                seconds.append(milliseconds / 1000)
        print_row(f"Seconds from a click to its effect, `{env}`", format_median_range(seconds))


def wait_for_next_tick(run):
    """Wait until run.json reports a later tick, and return that tick and the monotonic time."""
    previous_tick = read_run_record(run)["tick"]

    def get_later_tick():
        tick = read_run_record(run)["tick"]
        return tick if tick > previous_tick else None

    return wait_until(get_later_tick), time.monotonic()


def measure_rate_at_url(run, page, url):
    """Return the run's ticks per second while `page` shows `url`, over one checkpoint interval."""
    page.goto(url)
    time.sleep(3.5)
    start_tick, start_time = wait_for_next_tick(run)
    time.sleep(8)
    end_tick, end_time = wait_for_next_tick(run)
    return (end_tick - start_tick) / (end_time - start_time)


def measure_overhead(directory):
    """Measure one run's tick rate, with its console page alternately closed and open."""
    run = directory / "run"
    closed_rates = []
    open_rates = []
    with open_console_page(run, "--ticks=1000000") as (page, url):
        for _ in range(OVERHEAD_TRIAL_COUNT):
            closed_rates.append(measure_rate_at_url(run, page, "about:blank"))
            open_rates.append(measure_rate_at_url(run, page, url))
    print_row(
        "Ticks per second, with the page closed and open",
        format_median_range(closed_rates, 0),
        format_median_range(open_rates, 0),
    )
    overheads = 100 - 100 * np.divide(open_rates, closed_rates)
    print_row("Overhead in percent, by trial", format_median_range(overheads, 1))


def measure_memory(directory):
    """Measure the console's and the browser's memory over 30 minutes."""
    flags = [
        *FLAGS,
        "--headless",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--remote-debugging-port=0",
        f"--user-data-dir={directory / 'profile'}",
    ]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    run = directory / "run"
    with start_run_with_console(run, "--ticks=1000000", "--pace=10") as (url, console):
        # Without Playwright, since a browser that it controls keeps a record of every request.
        browser = psutil.Popen([find_system_browser(), *flags, url], stderr=subprocess.DEVNULL)
        try:
            for minute in range(5, 31, 5):
                time.sleep(5 * 60)
                browser_bytes = sum(map(get_pss, [browser, *browser.children(recursive=True)]))
                print_row(
                    minute,
                    f"{get_rss(console) / BYTES_PER_MB:.0f}",
                    f"{browser_bytes / BYTES_PER_MB:.0f}",
                    f"{console.cpu_times().user:.0f} s of console CPU time",
                )
        finally:
            browser.terminate()


def record_animation(directory):
    """Write docs/console.gif, which README.md shows."""
    run = directory / "live"
    train_flags = ["--pace=30", "--ticks=1500", "--set=record.metrics_every=25"]
    frames = []
    with open_console_page(run, *train_flags) as (page, _):
        page.set_viewport_size({"width": 1100, "height": 600})
        wait_until(lambda: read_run_record(run)["tick"] > 250)
        for frame_index in range(ANIMATION_FRAME_COUNT):
            if frame_index in BIT_CLICKED_AT_FRAME:
                page.locator(BIT_BUTTONS).nth(BIT_CLICKED_AT_FRAME[frame_index]).click()
            page.wait_for_timeout(250)
            frames.append(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
    palette = frames[-1].quantize(48)
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    frames[0].save(
        ROOT / "docs" / "console.gif", save_all=True, append_images=frames[1:], duration=220, loop=0
    )


if __name__ == "__main__":
    run_parts(
        latency=measure_latency,
        overhead=measure_overhead,
        memory=measure_memory,
        animation=record_animation,
    )
