"""Measure popping: the frame difference where the source photos switch, relative to that of nearby frames.

Usage: python benchmarks/steadiness.py DB ROUTE
"""

import sys
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from stages.formats.route_files import read_route
from stages.generate import GenerateSettings
from stages.generate.trajectory import plan_trajectory
from stages.geometry.cameras import Camera
from stages.geometry.warp import Renderer
from stages.geometry.warp.view_selection import select_views
from stages.grounding import Street, render_path
from stages.store.database import Database

WINDOW_RADIUS = 3  # The number of frame differences on each side of a switch.


def select_source_ids(street: Street, camera: Camera, count: int) -> list[str]:
    return [source.view.id for source in select_views(camera, street.views([camera]), count)]


def main(root: Path, route_path: Path) -> None:
    db = Database(root)
    renderer = Renderer()
    trajectory = plan_trajectory(db, read_route(route_path), GenerateSettings(size=(416, 240)))
    street = Street(db, trajectory.frame, max_width=2048)
    street.follow(trajectory.cameras)
    differences = []
    switch_indices = []
    for index, (previous, current) in enumerate(pairwise(render_path(street, trajectory.cameras, renderer))):
        differences.append(cv2.absdiff(previous.rgb, current.rgb).mean())
        previous_ids = select_source_ids(street, previous.camera, renderer.sources)
        if select_source_ids(street, current.camera, renderer.sources) != previous_ids:
            switch_indices.append(index)
    ratios = []
    for index in switch_indices:
        before = differences[max(index - WINDOW_RADIUS, 0) : index]
        after = differences[index + 1 : index + 1 + WINDOW_RADIUS]
        ratios.append(differences[index] / np.mean(before + after))
    print(f"{len(ratios)} switches: {np.mean(ratios):.2f}x on average, {max(ratios):.2f}x at worst")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
