"""Launches a headless Chromium, for the page tests and the console's benchmark."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = ["--disable-gpu", "--disable-quic"]
VIEWPORT_WIDTHS = (400, 1280)  # of a phone and of a desktop, in pixels


def find_system_browser():
    """Return the path of an installed Chromium, or None."""
    return next(filter(None, map(shutil.which, EXECUTABLE_NAMES)), None)


@contextmanager
def launch_chromium():
    """Yield the system's Chromium, or else the one that dev.py installed through Playwright."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_system_browser(), args=FLAGS)
        yield browser
        browser.close()


def fits_viewport(page):
    """Return whether `page` overflows none of VIEWPORT_WIDTHS, and all its images have loaded."""
    for width in VIEWPORT_WIDTHS:
        page.set_viewport_size({"width": width, "height": 900})
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            return False
    return page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
