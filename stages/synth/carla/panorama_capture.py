"""Reference panoramas: their sites on the roads, and their capture with a cube map of six cameras."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from scipy.spatial import KDTree

from stages.geometry.cameras import PANORAMA_HFOV, Camera, DepthMap
from stages.geometry.carla import convert_carla_pose
from stages.synth.carla.client import CarlaSimulator, SensorFrame, SensorRig

CAMERA_HEIGHT_M = 2.5

_MAX_CLIP_DISTANCE_M = 25.0
_FACE_ANGLES = (0, 0), (0, 90), (0, 180), (0, 270), (90, 0), (-90, 0)  # Pitch and yaw in degrees.
_FACE_HFOV = 94.0  # The faces overlap, as a margin for interpolation.
_WARMUP_FRAME_COUNT = 3


@dataclass(frozen=True)
class PanoramaSite:
    """The pose of a panorama in CARLA's axes, in meters and degrees."""

    lane: str
    rank: int  # It increases in the direction of travel.
    x: float
    y: float
    z: float
    yaw: float

    def create_camera(self, width: int) -> Camera:
        """Return the equirectangular camera of `width` pixels at this site."""
        pose = convert_carla_pose(self.x, self.y, self.z, pitch=0, yaw=self.yaw, roll=0)
        return Camera(*pose, width, width // 2, PANORAMA_HFOV)

    def to_payload(self) -> dict[str, Any]:
        """Return the values that a photo's id hashes, under keys that must not change."""
        return {"lane": self.lane, "rank": self.rank, "x": self.x, "y": self.y, "z": self.z, "yaw": self.yaw}


def select_panorama_sites(town_map: Any, spacing_m: float, clip_positions: np.ndarray) -> list[PanoramaSite]:
    """Return sites about `spacing_m` apart on the lanes of `town_map` near `clip_positions` (N, 3).

    The sites of the whole town are thinned first, so additional clips only add sites.
    """
    sites = sorted(
        map(_create_site, town_map.generate_waypoints(spacing_m)), key=lambda site: (site.lane, site.rank)
    )
    positions = np.array([site.create_camera(2).position for site in sites]).reshape(-1, 3)
    is_selected = np.ones(len(sites), bool)
    for index, neighbor_indices in enumerate(KDTree(positions).query_ball_point(positions, 0.7 * spacing_m)):
        if is_selected[index]:
            is_selected[[neighbor for neighbor in neighbor_indices if neighbor > index]] = False
    is_selected &= KDTree(clip_positions).query(positions)[0] < _MAX_CLIP_DISTANCE_M
    return [sites[index] for index in np.flatnonzero(is_selected)]


def _create_site(waypoint: Any) -> PanoramaSite:
    location = waypoint.transform.location
    return PanoramaSite(
        lane=f"road{waypoint.road_id}_lane{waypoint.lane_id}",
        rank=round(waypoint.s * 100) * (-1 if waypoint.lane_id > 0 else 1),
        x=location.x,
        y=location.y,
        z=location.z + CAMERA_HEIGHT_M,
        yaw=waypoint.transform.rotation.yaw,
    )


@contextmanager
def spawn_cube_map_rigs(simulator: CarlaSimulator, panorama_width: int) -> Iterator[list[SensorRig]]:
    """Yield one rig per cube face, with about the angular resolution of a panorama of `panorama_width`."""
    face_size = panorama_width // 3
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                simulator.spawn_rig((face_size, face_size), _FACE_HFOV, simulator.create_transform(0, 0, 0))
            )
            for _ in _FACE_ANGLES
        ]


def capture_panorama(
    simulator: CarlaSimulator, rigs: list[SensorRig], site: PanoramaSite, width: int
) -> tuple[np.ndarray, DepthMap]:
    """Move the cube map `rigs` to `site`, and return the image (width / 2, width, 3) and its depth."""
    for rig, (pitch, yaw) in zip(rigs, _FACE_ANGLES, strict=True):
        rig.set_transform(simulator.create_transform(site.x, site.y, site.z, pitch, site.yaw + yaw))
    frame_ids = [simulator.advance_frame() for _ in range(_WARMUP_FRAME_COUNT)]
    return _stitch_faces([rig.read_frame(frame_ids[-1]) for rig in rigs], site.create_camera(width))


def _stitch_faces(faces: list[SensorFrame], camera: Camera) -> tuple[np.ndarray, DepthMap]:
    rays = camera.compute_rays() @ camera.rotation.T.astype(np.float32)
    face_indices = (rays @ np.array([face.camera.forward for face in faces], np.float32).T).argmax(axis=-1)
    coordinates = np.empty((*face_indices.shape, 2), np.float32)
    for index, face in enumerate(faces):
        # The faces are stacked vertically, and OpenCV's origin is the center of the first pixel.
        offset = -0.5, index * face.camera.height - 0.5
        mask = face_indices == index
        coordinates[mask] = face.camera.project_directions(rays[mask] @ face.camera.rotation) + offset
    rgb = cv2.remap(np.vstack([face.rgb for face in faces]), coordinates, None, cv2.INTER_LINEAR)
    distance = cv2.remap(np.vstack([face.distance for face in faces]), coordinates, None, cv2.INTER_NEAREST)
    depth = DepthMap(
        distance=distance,
        confidence=np.ones_like(distance),
        usable=np.ones(distance.shape, bool),
        ground=np.append(camera.rotation[2], CAMERA_HEIGHT_M),
    )
    return rgb, depth
