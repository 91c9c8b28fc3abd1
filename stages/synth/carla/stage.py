"""The synth stage for a CARLA server. It stores clips and panoramas as it does for the procedural city."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from stages.errors import InputError
from stages.geometry.cameras import PANORAMA_HFOV
from stages.geometry.carla import estimate_horizontal_ground
from stages.geometry.geodesy import LocalFrame
from stages.store.clips import Clip, ClipInfo, load_clip_info, load_trajectory_types, save_clip
from stages.store.database import Database
from stages.store.deletion import apply_removals
from stages.store.posed_dataset import finish_posed_dataset, has_posed_view, save_posed_rows, save_posed_view
from stages.store.removals import load_removals
from stages.store.schema import Photo, Pose
from stages.store.settings import resolve_settings, save_settings
from stages.synth.carla.client import CarlaSimulator, connect_simulator
from stages.synth.carla.clip_capture import capture_actor_clip, capture_flying_clip
from stages.synth.carla.panorama_capture import (
    CAMERA_HEIGHT_M,
    PanoramaSite,
    capture_panorama,
    select_panorama_sites,
    spawn_cube_map_rigs,
)
from stages.synth.settings import SynthSettings
from stages.synth.stage import SynthReport, find_stored_clips
from stages.synth.trajectories import CAPTION_PREFIXES, get_clip_type_and_date
from stages.utils.hashing import compute_fingerprint
from stages.utils.progress import track_progress

log = logging.getLogger(__name__)

TOWN_FRAME = LocalFrame(-30.0, -20.0)
"""The location of every town. It is in the open sea, far from real streets and from imported clips."""

_VEHICLE_COUNT = 40
_PEDESTRIAN_COUNT = 60
# CARLA's preset, and the end of the caption. Dates cycle through them.
_WEATHER_PRESETS = (
    ("ClearNoon", "on a clear day"),
    ("CloudyNoon", "under a cloudy sky"),
    ("ClearSunset", "at sunset"),
    ("WetCloudyNoon", "after rain"),
)
_FIRST_DATE_TIME = 1.7e9
_DATE_INTERVAL_S = 45 * 86400
_CLIP_DELAY_S = 3 * 3600
_TRAFFIC_WARMUP_S = 4.0
_CLEARANCE_TIMEOUT_S = 10.0
_MIN_CLEARANCE_M = 1.5


def run(db: Database, settings: SynthSettings, address: str) -> SynthReport:
    """Record clips in the town that the server at `address` (HOST:PORT) has loaded, then panoramas near them.

    A field that is not set in `settings` keeps its remembered value. Stored items are not recorded again.
    """
    settings = resolve_settings(db, "synth", settings)
    if not settings.clips:
        raise InputError("With --carla, panoramas are taken along the clips, so --clips must be 1 or more.")
    with db.lock_for_writing(), connect_simulator(address, settings.fps, settings.seed) as simulator:
        apply_removals(db)
        town = str(simulator.map.name).rpartition("/")[2]
        device = f"CARLA {town}"
        if any(stored_device != device for (stored_device,) in db.photos.iter_columns("device")):
            raise InputError(f"{db.root} contains other photos. Choose a new or empty directory for {town}.")
        recorder = _TownRecorder(db, simulator, settings, device, _spawn_traffic(simulator, settings, town))
        clip_ids = [recorder.compute_clip_id(index) for index in range(settings.clips)]
        rendered_count = recorder.record_clips(clip_ids)
        rendered_count += recorder.record_panoramas(_load_camera_positions(db, clip_ids))
        photos = db.photos.list_rows()
        report = SynthReport(
            district=town, panoramas=len(photos), clips=len(clip_ids), rendered=rendered_count
        )
        finish_posed_dataset(db, report, photos=photos)
    return report


def _spawn_traffic(simulator: CarlaSimulator, settings: SynthSettings, town: str) -> dict[str, list[Any]]:
    """Return the spawned actors by the trajectory type of the clips that they carry."""
    rng = np.random.default_rng(settings.seed)
    actors_by_type = {
        "vehicle": simulator.spawn_vehicles(_VEHICLE_COUNT, rng),
        "pedestrian": simulator.spawn_pedestrians(_PEDESTRIAN_COUNT, rng),
    }
    for actor_type, actors in actors_by_type.items():
        if not actors:
            raise InputError(
                f"{town} has no free spawn point for a {actor_type}. Reload it, or load another."
            )
    for _ in range(round(_TRAFFIC_WARMUP_S * settings.fps)):
        simulator.advance_frame()
    return actors_by_type


def _load_camera_positions(db: Database, clip_ids: list[str]) -> np.ndarray:
    poses = (pose for id in clip_ids for pose in load_clip_info(db, id).poses)
    return np.array([TOWN_FRAME.to_local(pose.lat, pose.lon, pose.alt) for pose in poses])


def _get_date_time(date: int) -> float:
    return _FIRST_DATE_TIME + date * _DATE_INTERVAL_S


@dataclass(frozen=True)
class _TownRecorder:
    db: Database
    simulator: CarlaSimulator
    settings: SynthSettings
    device: str
    actors_by_type: dict[str, list[Any]]

    def compute_clip_id(self, index: int) -> str:
        """Return the id of the clip at `index`."""
        settings = self.settings
        town_inputs = self.device, settings.seed, settings.dates
        return compute_fingerprint(*town_inputs, settings.frames, *settings.clip_size, settings.fps, index)

    def record_clips(self, clip_ids: list[str]) -> int:
        """Store those of `clip_ids` that are missing, and return their count."""
        stored_ids = find_stored_clips(self.db, clip_ids)
        save_settings(self.db, "synth", self.settings)
        for index, id in enumerate(track_progress(clip_ids, "Recording clips")):
            if id not in stored_ids:
                clip = self._capture_clip(id, index)
                self.db.stages.invalidate_record("pair")
                save_clip(self.db, clip)
        load_trajectory_types(self.db)  # This adds the new clips to the type cache.
        return len(clip_ids) - len(stored_ids)

    def record_panoramas(self, clip_positions: np.ndarray) -> int:
        """Store the missing panoramas near `clip_positions` (N, 3) for every date, and return their count."""
        settings = self.settings
        sites = select_panorama_sites(self.simulator.map, settings.spacing_m, clip_positions)
        catalog_ids = {id for (id,) in self.db.photos.iter_columns("id")}
        removals = load_removals(self.db)
        pending = []
        for date in range(settings.dates):
            for site in sites:
                id = compute_fingerprint(self.device, settings.seed, settings.panorama_width, date, site)
                is_stored = id in catalog_ids and has_posed_view(self.db, id)
                if not is_stored and id not in removals:
                    pending.append((id, site, date))
        recorded_count = 0
        with spawn_cube_map_rigs(self.simulator, settings.panorama_width) as rigs:
            for id, site, date in track_progress(pending, "Recording panoramas"):
                self._set_weather(date)
                if not self._wait_until_clear(site):
                    log.info("A vehicle blocks the site of a panorama. A rerun tries again.")
                    continue
                save_posed_view(
                    self.db, id, *capture_panorama(self.simulator, rigs, site, settings.panorama_width)
                )
                self._save_rows(id, site, date)
                recorded_count += 1
        return recorded_count

    def _capture_clip(self, id: str, index: int) -> Clip:
        rng = np.random.default_rng([self.settings.seed, index])
        trajectory_type, date = get_clip_type_and_date(index, self.settings.dates)
        weather_description = self._set_weather(date)
        if actors := self.actors_by_type.get(trajectory_type):
            frames = capture_actor_clip(self.simulator, actors, self.settings, rng)
        else:
            frames = capture_flying_clip(self.simulator, self.settings, rng)
        info = ClipInfo(
            id=id,
            trajectory_type=trajectory_type,
            time=_get_date_time(date) + _CLIP_DELAY_S,
            fps=self.settings.fps,
            hfov=frames[0].camera.hfov,
            caption=f"{CAPTION_PREFIXES[trajectory_type]} a town {weather_description}.",
            poses=[TOWN_FRAME.to_geo_pose(frame.camera) for frame in frames],
        )
        return Clip(
            info=info,
            rgb=np.stack([frame.rgb for frame in frames]),
            distance=np.stack([frame.distance for frame in frames]),
            moving=np.stack([frame.moving for frame in frames]),
            ground=np.stack([estimate_horizontal_ground(frame.distance, frame.camera) for frame in frames]),
        )

    def _set_weather(self, date: int) -> str:
        """Apply the weather of `date`, and return its description."""
        preset_name, description = _WEATHER_PRESETS[date % len(_WEATHER_PRESETS)]
        self.simulator.set_weather(preset_name)
        return description

    def _wait_until_clear(self, site: PanoramaSite) -> bool:
        """Return False if a vehicle occupies `site` until the timeout. It would enclose the camera."""
        road_location = self.simulator.create_transform(site.x, site.y, site.z - CAMERA_HEIGHT_M).location
        for _ in range(round(_CLEARANCE_TIMEOUT_S * self.settings.fps)):
            clearance_m = min(
                vehicle.get_location().distance(road_location) - vehicle.bounding_box.extent.x
                for vehicle in self.actors_by_type["vehicle"]
            )
            if clearance_m > _MIN_CLEARANCE_M:
                return True
            self.simulator.advance_frame()
        return False

    def _save_rows(self, id: str, site: PanoramaSite, date: int) -> None:
        camera = site.create_camera(self.settings.panorama_width)
        pose_values = vars(TOWN_FRAME.to_geo_pose(camera))
        sequence = f"date{date}_{site.lane}"
        photo = Photo(
            id=id,
            name=f"{sequence}_{abs(site.rank)}.jpg",
            sequence=sequence,
            rank=site.rank,
            projection="equirectangular",
            width=camera.width,
            height=camera.height,
            time=_get_date_time(date),
            hfov=PANORAMA_HFOV,
            device=self.device,
            author="CARLA Team",
            licence="CC-BY-4.0",
            **pose_values,
        )
        save_posed_rows(self.db, [photo], [Pose(id=id, method="exact", hfov=PANORAMA_HFOV, **pose_values)])
