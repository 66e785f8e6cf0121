"""Redraws docs/images/overview.png and replay.png from a run of the bundled lossy_directed.py.

Usage: python docs/make_images.py. It needs Playwright, and Chromium on the PATH or installed by Playwright.
"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import desim as ds

IMAGES = Path(__file__).parent / "images"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
ALGORITHM = "dgd"
SCRUB_TO = "120"  # of 1,000: early, while the clients still differ in colour


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        run = ds.run("lossy_directed.py", out=Path(folder) / "run")
        shutil.copyfile(run.folder / "overview.png", IMAGES / "overview.png")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1360, "height": 900})
        page.goto(run.report().as_uri())
        page.get_by_role("radio", name=ALGORITHM, exact=True).check()
        page.locator("#scrub").fill(SCRUB_TO)
        page.locator("#scrub").blur()
        page.locator("#player").screenshot(path=IMAGES / "replay.png")


if __name__ == "__main__":
    main()
