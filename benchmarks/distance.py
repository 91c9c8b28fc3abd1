"""Compare the peak memory of `swm generate` over 100 m and over 10 km of a generated city.

Usage: python benchmarks/distance.py [warp|mini] [--city DB] [--speed M_PER_S] [--size WxH] [--panels]

`--city` names an indexed catalog from city.py, which is not modified; by default a small one is built.
At `--speed 6`, the default of swm, 10 km take 40,000 frames. All photos share one image.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import city
import numpy as np
from measure import run_swm

from stages import index
from stages.geometry.polylines import compute_arc_lengths, resample_polyline
from stages.store.database import Database
from stages.store.depths import EXACT_FINGERPRINT, save_depth
from stages.store.images import save_photo
from stages.store.spatial_index import SpatialIndex
from stages.synth import City

SHORT_LENGTH_M = 100
LONG_LENGTH_M = 10_000
PHOTO_RADIUS_M = 80


def create_zigzag_route(db: Database, length_m: float) -> np.ndarray:
    """Return latitudes and longitudes (N, 2), 25 m apart, of a route up and down the streets of `db`."""
    max_north_m = city.FRAME.to_local(SpatialIndex.load(db).entries["lat"].max(), city.FRAME.lon)[1]
    end_norths_m = city.BLOCK_M, (max_north_m // city.BLOCK_M - 1) * city.BLOCK_M
    corners = [(city.BLOCK_M * (1 + step // 2), end_norths_m[(step + 1) // 2 % 2], 0) for step in range(100)]
    points = resample_polyline(np.array(corners, float), 25)
    return city.FRAME.to_geodetic(points[compute_arc_lengths(points) <= length_m + 1])[:, :2]


def copy_with_images(catalog: Database, root: Path) -> Database:
    """Copy `catalog` to `root`, and make the photos along the route hard links to one rendered panorama."""
    db = Database(shutil.copytree(catalog.root, root, ignore=shutil.ignore_patterns("depth", "photos")))
    synthetic_city = City(0, 20)
    panorama = synthetic_city.render(synthetic_city.camera(10, 1024, 512, 360))
    spatial_index = SpatialIndex.load(db)
    route = create_zigzag_route(db, LONG_LENGTH_M)
    rows = np.concatenate([spatial_index.find_rows(lat, lon, PHOTO_RADIUS_M) for lat, lon in route])
    first_id, *other_ids = spatial_index.entries["id"][np.unique(rows)].astype(str)
    save_photo(db, first_id, panorama.rgb)
    save_depth(db, first_id, panorama.depth, EXACT_FINGERPRINT)
    for item_type in "photos", "depth":
        for photo_id in other_ids:
            path = db.get_item_path(item_type, photo_id)
            path.parent.mkdir(exist_ok=True)
            path.hardlink_to(db.get_item_path(item_type, first_id))
    return db


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="warp")
    parser.add_argument("--city", type=Database)
    parser.add_argument("--speed", default=60)
    parser.add_argument("--size", default="128x72")
    options, extra_arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        catalog = options.city
        if catalog is None:
            catalog = Database.create(directory / "catalog")
            city.build_catalog(catalog, 10_000)
            index.run(catalog)
        db = copy_with_images(catalog, directory / "db")
        route_path = directory / "route.json"
        arguments = ["--db", db.root, "--route", route_path, "--out", directory / "video.mp4", "--overwrite"]
        arguments += ["--model", options.model, "--speed", options.speed, "--size", options.size]
        results = []
        for length_m in SHORT_LENGTH_M, SHORT_LENGTH_M, LONG_LENGTH_M:  # The first run compiles the kernels.
            coordinates = create_zigzag_route(db, length_m)[:, ::-1].tolist()
            route_path.write_text(json.dumps({"type": "LineString", "coordinates": coordinates}))
            results.append(run_swm("generate", *arguments, *extra_arguments))
        print(f"{options.model} at {options.size}, among {len(db.photos):,} panoramas")
    _, short_result, long_result = results
    for result in short_result, long_result:
        report = result.report
        print(f"{report['length_m']:.0f} m, {report['frames']} frames: {result.peak_bytes / 1e6:.0f} MB")
    print(f"{long_result.peak_bytes / short_result.peak_bytes - 1:+.1%}")


if __name__ == "__main__":
    main()
