"""Measure the CPU time of anonymization, and the fraction of pixels that it changes.

Usage: python benchmarks/privacy.py PHOTOS [OUT]

The new directory OUT receives each photo above its anonymized version.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import time_call
from PIL import Image

from stages import ingest
from stages.anonymization import anonymize_image, load_networks
from stages.store.database import Database
from stages.store.images import load_photo
from stages.vision import DEFAULT_DETECTOR


def main(photo_directory: Path, output_directory: Path | None) -> None:
    if output_directory:
        output_directory.mkdir()
    print(f"loading   {time_call(lambda: load_networks(DEFAULT_DETECTOR), time.process_time):5.1f} s")
    cpu_times_s = []
    changed_fractions = []
    with tempfile.TemporaryDirectory() as root:
        db = Database.create(root)
        ingest.run(db, [photo_directory], ingest.IngestSettings(blur=False))
        for photo in db.photos.list_rows():
            rgb = load_photo(db, photo.id)
            start = time.process_time()
            anonymized = anonymize_image(
                rgb, DEFAULT_DETECTOR, is_panorama=photo.projection == "equirectangular"
            )
            cpu_times_s.append(time.process_time() - start)
            changed_fractions.append((anonymized != rgb).any(axis=2).mean())
            if output_directory:
                comparison = Image.fromarray(np.vstack([rgb, anonymized]))
                comparison.save(output_directory / f"{photo.rank:04}-{photo.id}.png")
    print(
        f"blurring  {np.mean(cpu_times_s):5.1f} s per photo, {np.mean(changed_fractions):.1%} of its pixels"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)
