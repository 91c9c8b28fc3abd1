"""Time `swm inspect` and its HTML page on a generated city.

Usage: python benchmarks/page.py [PANORAMAS [PAGE.html]]

It requires playwright, and chromium on PATH.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from city import build_catalog
from measure import time_call
from playwright.sync_api import sync_playwright

from stages import inspect, synth
from stages.inspect.visualization import sample_evenly
from stages.store.database import Database
from stages.store.queries import iter_photo_locations

NEXT_PAINT_JAVASCRIPT = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"
ZOOM_COUNT = 8


def print_times(
    label: str, function: Callable[[], object], cpu_clock: Callable[[], float] = time.process_time
) -> None:
    cpu_start = cpu_clock()
    wall_s = time_call(function)
    print(f"{label:34} {cpu_clock() - cpu_start:6.2f} s CPU {wall_s:6.2f} s wall")


def add_images(db: Database, count: int, source_root: Path) -> None:
    """Copy a panorama, rendered into `source_root`, to the `count` photos that will get thumbnails."""
    source_db = Database.create(source_root)
    synth.run(source_db, synth.SynthSettings(length_m=10, dates=1, clips=0))
    source_id = source_db.photos.list_rows()[0].id
    for photo in sample_evenly(list(iter_photo_locations(db)), count):
        for item_type in "photos", "depth":
            path = db.get_item_path(item_type, photo.id)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source_db.get_item_path(item_type, source_id), path)


def time_browser(page_path: Path) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        # Wall time varies with the machine's load, but the CPU time of the page's main thread does not.
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def get_cpu_time() -> float:
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

        def run_and_paint(javascript: str) -> None:
            page.evaluate(f"{javascript}; {NEXT_PAINT_JAVASCRIPT}")

        def load_page() -> None:
            page.goto(page_path.resolve().as_uri())
            page.wait_for_function("streetMap.center")
            run_and_paint("")

        print_times("open the page and draw the map", load_page, get_cpu_time)
        for level in range(1, ZOOM_COUNT + 1):
            print_times(f"zoom in to {2**level}x", lambda: run_and_paint("streetMap.zoomBy(2)"), get_cpu_time)
        gallery_javascript = "location.hash = 'photos'; dispatchEvent(new HashChangeEvent('hashchange'))"
        print_times("open the gallery", lambda: run_and_paint(gallery_javascript), get_cpu_time)


def main(panorama_count: int, output_path: str | None) -> None:
    settings = inspect.InspectSettings()
    with tempfile.TemporaryDirectory() as directory:
        db = Database.create(Path(directory, "db"))
        page_path = Path(output_path or Path(directory, "page.html"))
        build_catalog(db, panorama_count)
        add_images(db, settings.thumbnails, Path(directory, "city"))
        print(f"{len(db.photos):,} panoramas, {settings.thumbnails} of them with images")
        print_times("summary", lambda: inspect.run(db, settings))
        print_times("GeoJSON", lambda: sum(map(len, inspect.geojson(db))))
        print_times("write the page", lambda: inspect.run(db, settings, page_path))
        print(f"{'size of the page':34} {page_path.stat().st_size / 1e6:6.1f} MB")
        time_browser(page_path)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000, sys.argv[2] if sys.argv[2:] else None)
