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
SCRUBBER_STEPS = 1000


def busy_moment(run: ds.Run) -> int:
    """The scrubber's position, in the second tenth of the run, at which the most messages have just been sent."""
    events = run.events[run.events["algorithm"] == ALGORITHM]
    sent_at = events.loc[events["kind"] == "send", "time_s"] / events["time_s"].max() * SCRUBBER_STEPS
    positions = range(SCRUBBER_STEPS // 10, SCRUBBER_STEPS // 5)
    return max(positions, key=lambda position: sent_at.between(position - 3, position - 0.5).sum())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        run = ds.run("lossy_directed.py", out=Path(folder) / "run")
        shutil.copyfile(run.folder / "overview.png", IMAGES / "overview.png")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1360, "height": 900})
        page.goto(run.report().as_uri())
        page.get_by_role("radio", name=ALGORITHM, exact=True).check()
        page.locator("#scrub").fill(str(busy_moment(run)))
        page.locator("#scrub").blur()
        page.mouse.move(0, 0)
        page.locator("#player").screenshot(path=IMAGES / "replay.png")


if __name__ == "__main__":
    main()
