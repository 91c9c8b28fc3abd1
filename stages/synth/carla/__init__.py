"""Clips and reference panoramas from a CARLA server, stored as the procedural city's are."""

import logging
from typing import Any

import numpy as np

from stages.errors import InputError
from stages.geometry.cameras import PANORAMA
from stages.geometry.carla import level_ground
from stages.geometry.geodesy import LocalFrame
from stages.progress import track
from stages.store.clips import INTERPOLATED, Clip, ClipInfo, clip_info, clip_paths, save_clip
from stages.store.damage import mended, reported
from stages.store.database import Database
from stages.store.depths import EXACT, depth_fingerprint, save_depth
from stages.store.files import fingerprint
from stages.store.pictures import save_photo
from stages.store.records import Photo, Pose
from stages.store.removals import load_removals
from stages.store.settings import resolve_settings, save_settings
from stages.synth.carla.filming import fly, ride
from stages.synth.carla.panoramas import HEIGHT_M, Station, cube, photograph, stations
from stages.synth.carla.server import Server, connect
from stages.synth.paths import PATHS
from stages.synth.stage import SynthReport, SynthSettings

log = logging.getLogger(__name__)

PLACE = LocalFrame(-30.0, -20.0)
"""Where every town is set: open sea, far from any street and from imported clips."""

_VEHICLES, _WALKERS = 40, 60
_WEATHERS = {
    "ClearNoon": "on a clear day",
    "CloudyNoon": "under a cloudy sky",
    "ClearSunset": "at sunset",
    "WetCloudyNoon": "after rain",
}
_FIRST_DATE, _BETWEEN_DATES_S, _CLIP_DELAY_S = 1.7e9, 45 * 86400, 3 * 3600
_WARM_UP_S, _PATIENCE_S = 4.0, 10.0  # for traffic to get going, and to leave a panorama's place
_CLEARANCE_M = 1.5
_CREDIT = {"author": "CARLA Team", "licence": "CC-BY-4.0"}


def run(db: Database, settings: SynthSettings, address: str) -> SynthReport:
    """Film the town that the server at HOST:PORT has loaded, then photograph the roads that were filmed."""
    settings = resolve_settings(db, "synth", settings)
    with db.writing(), connect(address, settings.fps, settings.seed) as server:
        session = _Session(db, server, settings)
        clips = session.film()
        session.photograph(
            np.array([PLACE.to_local(p.lat, p.lon, p.alt) for clip in clips for p in clip.poses])
        )
        photos = db.photos.all()
        report = SynthReport(session.town, len(photos), len(clips), session.rendered)
        db.finish("ingest", report, content=fingerprint(photos))
        db.finish("depth", report, content=fingerprint(photos, EXACT))
    return report


class _Session:
    def __init__(self, db: Database, server: Server, settings: SynthSettings) -> None:
        self._db, self._server, self._settings = db, server, settings
        self.town, self.rendered = str(server.map.name).rpartition("/")[2], 0
        self._device = f"CARLA {self.town}"
        if any(device != self._device for (device,) in db.photos.columns("device")):
            raise InputError(f"{db.root} holds other photos. Choose a new or empty folder for {self.town}.")
        if not settings.clips:
            raise InputError(
                "With --carla, panoramas are taken along the clips, so --clips must be 1 or more."
            )
        rng = np.random.default_rng(settings.seed)
        self._carriers = {
            "vehicle": server.add_vehicles(_VEHICLES, rng),
            "pedestrian": server.add_walkers(_WALKERS, rng),
        }
        if lacking := [kind for kind, actors in self._carriers.items() if not actors]:
            raise InputError(
                f"{self.town} has no free place for a {lacking[0]}. Load another town, or reload it."
            )
        for _ in range(round(_WARM_UP_S * settings.fps)):
            server.tick()

    def film(self) -> list[ClipInfo]:
        s, stored = self._settings, {id for id, path in clip_paths(self._db).items() if path != INTERPOLATED}
        ids = [
            fingerprint(self._device, s.seed, s.dates, s.frames, s.clip_width, s.clip_height, s.fps, number)
            for number in range(s.clips)
        ]
        if not stored <= set(ids):
            raise InputError(
                f"{self._db.root} holds clips of another town or other settings. Choose a new folder."
            )
        save_settings(self._db, "synth", s)
        for number, id in enumerate(track(ids, "Filming")):
            if id not in stored:
                clip = self._clip(id, number)
                self._db.begin("pair")
                save_clip(self._db, clip)
                self.rendered += 1
        return [clip_info(self._db, id) for id, path in clip_paths(self._db).items() if path != INTERPOLATED]

    def photograph(self, filmed: np.ndarray) -> None:
        db, s = self._db, self._settings
        places, known = (
            stations(self._server.map, s.spacing_m, filmed),
            {id for (id,) in db.photos.columns("id")} - reported(db, "photos") - reported(db, "depth"),
        )
        jobs = [
            (date, station, id)
            for date in range(s.dates)
            for station in places
            if (id := fingerprint(self._device, s.seed, s.panorama_width, date, station)) not in known
            or depth_fingerprint(db, id) != EXACT
        ]
        removals = load_removals(db)
        jobs = [(date, station, id) for date, station, id in jobs if id not in removals]
        with cube(self._server, s.panorama_width) as rigs:
            for date, station, id in track(jobs, "Photographing"):
                self._set_weather(date)
                if not self._wait_until_clear(station):
                    log.info("A vehicle stands where a panorama was to be taken; a rerun tries again.")
                    continue
                rgb, depth = photograph(self._server, rigs, station, s.panorama_width)
                db.begin("depth")
                db.begin("ingest")
                save_photo(db, id, rgb)
                save_depth(db, id, depth, EXACT)
                self._catalogue(id, station, date)
                for kind in "photos", "depth":
                    mended(db, kind, [id])
                self.rendered += 1

    def _clip(self, id: str, number: int) -> Clip:
        s, rng = self._settings, np.random.default_rng([self._settings.seed, number])
        path, date = list(PATHS)[number % len(PATHS)], number // len(PATHS) % s.dates
        caption = f"{PATHS[path]} a town {self._set_weather(date)}."
        carriers = self._carriers.get(path)
        sights = ride(self._server, carriers, s, rng) if carriers else fly(self._server, s, rng)
        time, poses = _time(date) + _CLIP_DELAY_S, [PLACE.pose(sight.camera) for sight in sights]
        layers = [
            (one.rgb, one.distance, one.moving, level_ground(one.distance, one.camera)) for one in sights
        ]
        info = ClipInfo(id, path, time, s.fps, sights[0].camera.hfov, caption, poses)
        return Clip(info, *map(np.stack, zip(*layers, strict=True)))

    def _set_weather(self, date: int) -> str:
        preset, words = list(_WEATHERS.items())[date % len(_WEATHERS)]
        self._server.world.set_weather(getattr(self._server.carla.WeatherParameters, preset))
        return words

    def _wait_until_clear(self, station: Station) -> bool:
        """A camera inside a lorry would see nothing of the street."""
        place = self._server.transform(station.x, station.y, station.z - HEIGHT_M).location
        for _ in range(round(_PATIENCE_S * self._settings.fps)):
            gaps = (
                one.get_location().distance(place) - one.bounding_box.extent.x
                for one in self._carriers["vehicle"]
            )
            if min(gaps) > _CLEARANCE_M:
                return True
            self._server.tick()
        return False

    def _catalogue(self, id: str, station: Station, date: int) -> None:
        camera = station.camera(self._settings.panorama_width)
        pose, sequence = vars(PLACE.pose(camera)), f"date{date}_{station.lane}"
        names = id, f"{sequence}_{abs(station.rank)}.jpg", sequence, station.rank
        tags: dict[str, Any] = {"time": _time(date), "hfov": PANORAMA, "device": self._device, **_CREDIT}
        self._db.poses.put([Pose(id, "exact", **pose, hfov=PANORAMA)])
        self._db.photos.put([Photo(*names, "equirectangular", camera.width, camera.height, **pose | tags)])


def _time(date: int) -> float:
    return _FIRST_DATE + date * _BETWEEN_DATES_S
