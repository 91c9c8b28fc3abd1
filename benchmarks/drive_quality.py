"""Score the frames between the photos of a real drive against its true video, with PSNR and SSIM.

Usage: python benchmarks/drive_quality.py DRIVE [--model MODEL] [--keep DIRECTORY] [-- GENERATE_ARGUMENTS]

The directory DRIVE contains:
  photos/           the input photos, with full poses in their metadata or in photos.csv
  cameras.geojson   the camera of every frame
  truth/            the true image of every frame, as PNG files whose names sort in camera order
  dynamic/          optional masks with the same names, in which moving objects are nonzero

A frame that has the file stem of a photo is an input, and is not scored. Each figure is a mean over frames.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from measure import run_swm
from PIL import Image

from stages.evaluate.metrics.image import compute_psnr, compute_ssim
from stages.formats.video import iter_png_frames


def list_png_files(directory: Path) -> list[Path]:
    """Return the PNG files in `directory` in frame order, in which 10.png follows 9.png."""
    return sorted(directory.glob("[!.]*.png"), key=lambda path: (len(path.name), path.name))


def generate_frames(drive: Path, output_directory: Path, extra_arguments: Sequence[str]) -> dict[str, float]:
    """Build a database and write the frames of `drive` into `output_directory`/frames.

    `extra_arguments` are passed to `swm generate`. Returns the wall time of each command, in seconds.
    """
    with Image.open(list_png_files(drive / "truth")[0]) as image:
        size = f"{image.width}x{image.height}"
    output_arguments = "--size", size, "--out", f"{output_directory}/frames/"
    arguments_by_command = {
        "ingest": [drive / "photos"],
        "depth": ["--poses", "given"],
        "index": [],
        "generate": ["--route", drive / "cameras.geojson", *output_arguments, *extra_arguments],
    }
    return {
        command: run_swm(command, "--db", output_directory / "db", *arguments).wall_s
        for command, arguments in arguments_by_command.items()
    }


def score_frames(drive: Path, frame_directory: Path) -> dict[str, list[float]]:
    """Return the per-frame scores "psnr" and "ssim", and "static" and "dynamic" PSNR if there are masks."""
    target_paths = list_png_files(drive / "truth")
    frame_paths = list_png_files(frame_directory)
    if len(frame_paths) != len(target_paths):
        sys.exit(f"swm generated {len(frame_paths)} frames, but {drive / 'truth'} has {len(target_paths)}.")
    input_stems = {path.stem for path in (drive / "photos").rglob("*.*")}
    scores = defaultdict(list)
    for frame_path, target_path in zip(frame_paths, target_paths, strict=True):
        if target_path.stem in input_stems:
            continue
        predicted, target = iter_png_frames([frame_path, target_path])
        scores["psnr"].append(compute_psnr(predicted, target))
        scores["ssim"].append(compute_ssim(predicted, target))
        if (drive / "dynamic").is_dir():
            (mask_image,) = iter_png_frames([drive / "dynamic" / target_path.name])
            is_dynamic = mask_image.any(axis=2)
            for region, mask in ("static", ~is_dynamic), ("dynamic", is_dynamic):
                if mask.any():
                    scores[region].append(compute_psnr(predicted, target, mask))
    if not scores:
        sys.exit(f"No frame can be scored: every file in {drive / 'truth'} has the stem of an input photo.")
    return dict(scores)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("drive", type=Path)
    parser.add_argument("generate_arguments", nargs="*", help="further arguments of swm generate, after --")
    parser.add_argument("--model", default="warp", help="the model of swm generate (default: warp)")
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the database and frames")
    options = parser.parse_intermixed_args()
    for name in "photos", "cameras.geojson", "truth":
        if not (options.drive / name).exists():
            parser.error(f"{options.drive / name} is missing. See --help for the layout of a drive.")
    if not list_png_files(options.drive / "truth"):
        parser.error(f"{options.drive / 'truth'} contains no PNG files.")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Choose a new directory for --keep.")
    return options


def main() -> None:
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = options.keep or Path(temporary_directory)
        extra_arguments = ["--model", options.model, *options.generate_arguments]
        times_s = generate_frames(options.drive, output_directory, extra_arguments)
        scores = score_frames(options.drive, output_directory / "frames")
    print(
        f"{options.model}: PSNR {np.mean(scores['psnr']):.2f} dB, SSIM {np.mean(scores['ssim']):.3f} "
        f"over {len(scores['psnr'])} frames"
    )
    for region in "static", "dynamic":
        if values := scores.get(region):
            print(f"{region} regions: PSNR {np.mean(values):.2f} dB over {len(values)} frames")
    print(", ".join(f"{command} {seconds:.1f} s" for command, seconds in times_s.items()))


if __name__ == "__main__":
    main()
