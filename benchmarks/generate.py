"""Time the whole of `swm generate`, in frames per second and splats per frame, and its start-up alone.

Usage: python benchmarks/generate.py warp|mini [DB ROUTE]

Without DB and ROUTE, it builds a synthetic street.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import CommandResult, run_swm
from splat_baseline import HEIGHT, WIDTH, measure_splat_ms

from stages import index, synth
from stages.store.database import Database

FRAME_COUNT = 720
FPS = 24


def create_synthetic_street(directory: Path) -> tuple[Path, Path]:
    """Write a database and a route through its photos into `directory`, and return their paths."""
    db = Database.create(directory / "city")
    synth.run(db, synth.SynthSettings(length_m=150, dates=1, clips=0, panorama_width=3072))
    index.run(db)
    poses = [db.poses[photo.id] for photo in db.photos.list_rows()]
    route_path = directory / "route.geojson"
    coordinates = [[pose.lon, pose.lat] for pose in poses]
    route_path.write_text(json.dumps({"type": "LineString", "coordinates": coordinates}))
    return db.root, route_path


def print_frame_rate(label: str, result: CommandResult, length_m: float) -> None:
    frame_count = result.report["frames"]
    wall_ms = 1000 * result.wall_s / frame_count
    cpu_ms = 1000 * result.cpu_s / frame_count
    print(f"{label}: {frame_count} frames over {length_m:.0f} m, start-up included: {1000 / wall_ms:.1f} fps")
    print(f"  {wall_ms:.1f} ms per frame ({cpu_ms:.1f} ms of CPU), {wall_ms / measure_splat_ms():.2f} splats")


def main() -> None:
    model = sys.argv[1]
    results = []
    with tempfile.TemporaryDirectory() as directory:
        db, route = sys.argv[2:] or create_synthetic_street(Path(directory))
        arguments = "--db", db, "--route", route, "--model", model
        arguments += "--size", f"{WIDTH}x{HEIGHT}", "--fps", FPS
        length_m = run_swm("generate", *arguments, "--dry-run").report["length_m"]
        run_generate = partial(run_swm, "generate", *arguments, NUMBA_CACHE_DIR=f"{directory}/kernels")
        prompt = "--prompt", "" if model == "warp" else "tsunami"
        for cache_state in "cold", "warm":
            output_path = f"{directory}/{cache_state}.mp4"
            result = run_generate(*prompt, "--speed", length_m * FPS / 2, "--out", output_path)
            print(
                f"A {cache_state} start, with three frames along the route: "
                f"{result.wall_s:.1f} s ({result.cpu_s:.1f} s of CPU)"
            )
            results.append(result)
        cases = {"MP4": (*prompt, "--out", f"{directory}/timed.mp4")}
        if model == "warp":
            cases["PNG"] = "--out", f"{directory}/frames/"
        else:
            cases["No prompt"] = "--out", f"{directory}/unprompted.mp4"
        for label, case_arguments in cases.items():
            result = run_generate("--speed", length_m * FPS / FRAME_COUNT, *case_arguments)
            print_frame_rate(label, result, length_m)
            results.append(result)
    print(f"Peak memory: {max(result.peak_bytes for result in results) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
