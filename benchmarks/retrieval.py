"""Time `swm index`, `swm pair` and the retrieval of a chunk's photos on a generated city.

Usage: python benchmarks/retrieval.py [PANORAMAS]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import city
import numpy as np
from measure import run_swm, time_call

from stages.geometry.cameras import Camera, compute_rotation
from stages.grounding import Street
from stages.store.database import Database
from stages.store.spatial_index import SpatialIndex

CAMERAS_PER_CHUNK = 77
CHUNK_COUNT = 40
CAMERA_STEP_M = 0.3


class LookupTimes(NamedTuple):
    first_chunk_s: float  # It includes opening the database.
    later_chunk_s: float
    scan_s: float  # One pass over all locations, as a lookup without an index would need.


def create_chunk_cameras(chunk_index: int) -> list[Camera]:
    norths_m = (chunk_index * CAMERAS_PER_CHUNK + np.arange(CAMERAS_PER_CHUNK)) * CAMERA_STEP_M
    return [Camera(compute_rotation(0), np.array([200, north_m, 30]), 832, 480, 80) for north_m in norths_m]


def time_lookups(root: str) -> LookupTimes:
    first_chunk, *later_chunks = map(create_chunk_cameras, range(CHUNK_COUNT))
    start = time.perf_counter()
    street = Street(Database(root), city.FRAME)
    street.candidates(first_chunk)
    first_chunk_s = time.perf_counter() - start
    later_chunks_s = time_call(lambda: [street.candidates(cameras) for cameras in later_chunks])
    entries = SpatialIndex.load(street.db).entries
    scan_s = time_call(
        lambda: np.hypot(entries["lat"] - city.FRAME.lat, entries["lon"] - city.FRAME.lon) < 1e-3
    )
    return LookupTimes(first_chunk_s, later_chunks_s / len(later_chunks), scan_s)


def run_in_new_process[Result](function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main(panorama_count: int) -> None:
    with tempfile.TemporaryDirectory() as root:
        db = Database.create(root)
        run_in_new_process(city.build_catalog, db, panorama_count)  # Its memory is freed before the timing.
        print(f"{len(db.photos):,} panoramas on {city.DATE_COUNT} dates")
        for stage in "index", "pair":
            for label in stage, f"{stage} again":
                result = run_swm(stage, "--db", root)
                print(f"swm {label:18} {result.wall_s:7.2f} s, {result.peak_bytes / 2**20:4.0f} MiB")
        run_in_new_process(time_lookups, root)  # This compiles the kernels.
        times = run_in_new_process(time_lookups, root)
        speedup = times.scan_s / times.later_chunk_s
        print(f"open and first chunk   {times.first_chunk_s:7.2f} s")
        print(
            f"a later chunk          {1000 * times.later_chunk_s:7.2f} ms, {speedup:.0f}x faster than a scan"
        )
        for name in "catalogue.sqlite", "index.npy", "pairs.jsonl":
            print(f"{name:22} {db.get_path(name).stat().st_size / len(db.photos):7.0f} bytes per panorama")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 120_000)
