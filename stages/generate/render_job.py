"""The rendering of one route into a staged output."""

import hashlib
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from stages.errors import InputError
from stages.formats.route_files import read_route, read_route_bytes, write_camera_path
from stages.formats.video_writer import write_mp4, write_pngs
from stages.generate.debug_panels import PanelRenderer
from stages.generate.frame_sources import FrameStream, load_world_model, stream_model, stream_warp
from stages.generate.output import OutputPaths, write_credits
from stages.generate.report import ChunkRecord, GenerateReport, create_report, log_coverage_warnings
from stages.generate.routing import Trip
from stages.generate.settings import GenerateSettings
from stages.generate.staging import CompletionManifest, StagedOutput
from stages.generate.start_image import anonymize_start_image, read_start_image
from stages.generate.trajectory import Trajectory, plan_trajectory
from stages.geometry.cameras import View
from stages.geometry.geodesy import LocalFrame
from stages.geometry.instances import Traffic
from stages.grounding import Street, compute_max_useful_width
from stages.grounding.chunk_schedule import ChunkReferences
from stages.grounding.traffic import create_missing_objects_error, removes_objects, require_recorded_traffic
from stages.model.loading.registry import BUNDLED_CHECKPOINTS, get_model_version
from stages.store.database import Database
from stages.store.signatures import PhotoSignatures, are_photos_unchanged, compute_photo_signatures
from stages.utils.hashing import compute_fingerprint
from stages.utils.progress import track_progress
from stages.workers import Workers

_MAX_SAMPLED_CAMERAS = 2000
_WARP_MEMORY_GB = 0.7
_NETWORK_MEMORY_GB = 2.0


@dataclass(frozen=True, eq=False)
class RenderRequest:
    """The inputs that all videos of one command share. They are validated before any video is rendered."""

    db: Database
    settings: GenerateSettings
    start_image: np.ndarray | None  # (H, W, 3) uint8
    model_version: str
    fingerprint: str

    @classmethod
    def from_settings(cls, db: Database, settings: GenerateSettings, *, dry_run: bool = False) -> Self:
        """Check the index of `db` and the model, and read the start image. A `dry_run` does not blur it."""
        db.stages.require_current("index")
        model_version = get_model_version(settings.model) if settings.uses_network else ""
        _check_model_supports_traffic(settings)
        start_image = None
        image_hash = None
        if settings.start_image:
            start_image = read_start_image(settings.start_image, settings.size)
            if settings.blur and not dry_run:
                start_image = anonymize_start_image(start_image, settings.detector)
            image_hash = hashlib.sha256(start_image.tobytes()).hexdigest()
        values = settings.model_dump(exclude={"device", "blur", "detector"})  # `image_hash` covers the blur.
        fingerprint = compute_fingerprint(db.stages.compute_version(), values, model_version, image_hash)
        return cls(db, settings, start_image, model_version, fingerprint)

    def map_tasks[Result](
        self,
        workers: Workers,
        task: Callable[..., Result],
        calls: Iterable[tuple[Any, ...]],
        *,
        is_dry_run: bool = False,
    ) -> Generator[Result, None, None]:
        """Yield `task(*call)` for each of `calls`, from `workers` with the resources that the model needs."""
        uses_network = self.settings.uses_network and not is_dry_run
        needs_gpu = uses_network and workers.needs_gpu(self.settings.device)
        memory_gb = _NETWORK_MEMORY_GB if uses_network else _WARP_MEMORY_GB
        try:
            yield from workers.map(task, calls, memory_gb, needs_gpu)
        finally:
            load_world_model.cache_clear()


@dataclass(frozen=True, eq=False)
class RenderJob:
    """The video of one `route`. `log_prefix` starts each of its warnings."""

    request: RenderRequest
    route: Path | Trip
    log_prefix: str = ""

    @cached_property
    def fingerprint(self) -> str:
        """The fingerprint of all inputs of the video except the pixels of its photos."""
        if isinstance(self.route, Trip):
            return compute_fingerprint(self.request.fingerprint, self.route)
        route_hash = hashlib.sha256(read_route_bytes(self.route)).hexdigest()
        return compute_fingerprint(self.request.fingerprint, route_hash)

    @property
    def route_label(self) -> Path | str:
        """The route as a report names it."""
        return str(self.route) if isinstance(self.route, Trip) else self.route

    def create_preview(self) -> GenerateReport:
        """Return the report of a dry run, which reads no photo."""
        trajectory, report = self._plan_video()
        return replace(report, photos=self._list_route_photos(trajectory))

    def find_staged_video(self, staged: StagedOutput) -> CompletionManifest | None:
        """Return the manifest of this job's video if `staged` has all of it and its photos are unchanged."""
        manifest = staged.load_manifest(self.fingerprint)
        if manifest is None or not staged.has_all_files(manifest):
            return None
        return manifest if are_photos_unchanged(self.request.db, manifest.photo_signatures) else None

    def render(self, staged: StagedOutput) -> None:
        """Render the video into `staged`, which the caller has locked, replacing any earlier attempt."""
        db = self.request.db
        trajectory, report = self._plan_video()
        staged.output.require_no_user_files(report.frames)
        start_time = time.perf_counter()
        street, stream = self._open_stream(trajectory)
        staged.clear_video()
        chunk_records = self._write_frames(staged.video, stream, street, trajectory)
        write_camera_path(staged.video.cameras_path, trajectory.frame, trajectory.cameras)
        write_credits(staged.video.credits_path, (db.photos[photo_id] for photo_id in street.used_ids))
        photo_signatures = street.collect_signatures()
        if not are_photos_unchanged(db, photo_signatures):
            raise InputError("A photo was modified while the video was rendered from it. Rerun the command.")
        report = replace(
            report,
            photos=list(street.used_ids),
            chunking=stream.schedule,
            chunks=chunk_records,
            elapsed_s=round(time.perf_counter() - start_time, 2),
        )
        staged.save_manifest(self.fingerprint, report, photo_signatures)

    def _plan_video(self) -> tuple[Trajectory, GenerateReport]:
        settings = self.request.settings
        route = self.route if isinstance(self.route, Trip) else read_route(self.route)
        trajectory = plan_trajectory(self.request.db, route, settings)
        length_m = trajectory.cameras.arc_lengths_m[-1]
        if (last_prompt_m := max(settings.prompts, default=0)) > length_m:
            raise InputError(
                f"--prompt-at {last_prompt_m:g} is past the end: the camera travels {length_m:.1f} m."
            )
        if removes_objects(settings.traffic):
            self._require_tracks(trajectory)
        report = create_report(self.route_label, trajectory, settings)
        log_coverage_warnings(report, self.log_prefix)
        return trajectory, report

    def _list_route_photos(self, trajectory: Trajectory) -> list[str]:
        cameras = trajectory.cameras
        sampled_cameras = cameras[:: math.ceil(len(cameras) / _MAX_SAMPLED_CAMERAS)]
        return self._create_street(trajectory, traffic=None).candidates(sampled_cameras)

    def _require_tracks(self, trajectory: Trajectory) -> None:
        """Fail before rendering, rather than when the camera reaches the first photo without tracks."""
        db = self.request.db
        for photo_id in self._list_route_photos(trajectory):
            if not db.get_item_path("tracks", photo_id).exists():
                raise create_missing_objects_error(db, photo_id, self.request.settings.traffic)

    def _create_street(self, trajectory: Trajectory, traffic: Traffic | None) -> "_SignatureTrackingStreet":
        cameras = trajectory.cameras
        max_focal = cameras[int(cameras.hfov.argmin())].focal
        max_width = compute_max_useful_width(max_focal, trajectory.photos.entries["hfov"])
        street = _SignatureTrackingStreet(self.request.db, trajectory.frame, max_width, traffic)
        street.follow(cameras)
        return street

    def _open_stream(self, trajectory: Trajectory) -> tuple["_SignatureTrackingStreet", FrameStream]:
        request = self.request
        settings = request.settings
        if not settings.uses_network:
            street = self._create_street(trajectory, settings.traffic)
            return street, stream_warp(street, trajectory.cameras, settings, request.start_image)
        world = load_world_model(settings.model, settings.device, request.model_version)
        street = self._create_street(trajectory, settings.traffic if world.uses_objects else None)
        return street, stream_model(world, street, trajectory.cameras, settings, request.start_image)

    def _write_frames(
        self, video: OutputPaths, stream: FrameStream, street: Street, trajectory: Trajectory
    ) -> list[ChunkRecord]:
        """Encode the frames of `stream` to `video`, and return the references of its chunks."""
        settings = self.request.settings
        chunk_records = []

        def iter_frame_chunks() -> Iterator[ChunkReferences]:
            for chunk in stream.chunks:
                chunk_records.append(ChunkRecord.from_references(chunk, trajectory.frame))
                yield from (chunk for _ in chunk.frames)

        # Chunks advance with the frames, so their photos are still in the cache of `street`.
        frames_with_chunks = zip(stream.frames, iter_frame_chunks(), strict=True)
        if settings.panels:
            panels = PanelRenderer(street, trajectory, stream.schedule.references)
            frames = stream.apply_guardrail(panels.render_panels(frames_with_chunks))
            size = panels.size
        else:
            frames = (frame for frame, _ in frames_with_chunks)
            size = settings.size
        frames = track_progress(frames, "Rendering", len(trajectory.cameras))
        if video.is_directory:
            write_pngs(video.path, frames)
        else:
            write_mp4(video.path, frames, size, settings.fps)
        return chunk_records


def _check_model_supports_traffic(settings: GenerateSettings) -> None:
    if (
        removes_objects(settings.traffic)
        and settings.uses_network
        and settings.model not in BUNDLED_CHECKPOINTS
    ):
        from stages.model.loading.checkpoint import open_checkpoint  # This imports torch.

        if not open_checkpoint(settings.model).config.has_guided_decoder:
            require_recorded_traffic(settings.traffic)


class _SignatureTrackingStreet(Street):
    """Takes the signature of each photo before its first read.

    A signature taken after rendering could describe a blurred copy that replaced the photo meanwhile, and
    the video of the unblurred photo would then count as current.
    """

    def __init__(self, db: Database, frame: LocalFrame, max_width: int, traffic: Traffic | None) -> None:
        super().__init__(db, frame, max_width=max_width, traffic=traffic)
        self._signatures: PhotoSignatures = {}

    def collect_signatures(self) -> PhotoSignatures:
        """Return the signatures of all photos retrieved so far."""
        return {photo_id: self._get_signature(photo_id) for photo_id in self.used_ids}

    def _get_signature(self, photo_id: str) -> dict[str, str]:
        if photo_id not in self._signatures:
            self._signatures.setdefault(photo_id, compute_photo_signatures(self.db, [photo_id])[photo_id])
        return self._signatures[photo_id]

    def _read_view(self, photo_id: str) -> View:
        self._get_signature(photo_id)
        return super()._read_view(photo_id)
