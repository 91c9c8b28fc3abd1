"""Compare the CPU time of ingest with a plain Pillow loop and with a rerun, and measure the stored bytes.

Usage: python benchmarks/ingest.py PHOTOS
"""

import io
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from measure import time_call
from PIL import Image

from stages import ingest
from stages.store.database import Database
from stages.utils.threading import configure_allocator
from stages.workers import Workers

REPEAT_COUNT = 3


class CostPerPhoto(NamedTuple):
    first_run_s: float
    rerun_s: float
    pillow_s: float
    stored_bytes: float


def run_pillow_loop(db: Database, photo_directory: Path) -> None:
    """Decode each photo at its full size, downscale it to its stored size, and encode it."""
    for photo in db.photos.list_rows():
        with Image.open(photo_directory / photo.name) as image:
            resized = image.convert("RGB").resize((photo.width, photo.height), Image.Resampling.BOX)
            resized.save(io.BytesIO(), "JPEG", quality=95, subsampling=0)


def measure_cost(photo_directory: Path) -> CostPerPhoto:
    with tempfile.TemporaryDirectory() as root:
        db = Database.create(root)
        settings = ingest.IngestSettings(blur=False)
        run_ingest = partial(ingest.run, db, [photo_directory], settings, Workers(processes=1))
        first_run_s = time_call(run_ingest, time.process_time)
        rerun_s = time_call(run_ingest, time.process_time)
        pillow_s = time_call(partial(run_pillow_loop, db, photo_directory), time.process_time)
        photos = db.photos.list_rows()
        stored_bytes = sum(db.get_item_path("photos", photo.id).stat().st_size for photo in photos)
    return CostPerPhoto(*(total / len(photos) for total in (first_run_s, rerun_s, pillow_s, stored_bytes)))


def main(photo_directory: Path) -> None:
    configure_allocator()  # The command line does this too.
    costs = [measure_cost(photo_directory) for _ in range(REPEAT_COUNT)]
    first_run_s, rerun_s, pillow_s, stored_bytes = map(min, zip(*costs, strict=True))
    pillow_ratio = first_run_s / pillow_s
    print(f"first run  {1000 * first_run_s:7.1f} ms per photo, {pillow_ratio:.2f} of a plain Pillow loop")
    print(f"rerun      {1000 * rerun_s:7.1f} ms per photo, {rerun_s / first_run_s:.3f} of the first run")
    print(f"stored     {stored_bytes / 1000:7.0f} kB per photo")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
