"""The worker task of ingest: decode, anonymize and encode source images into the staging database."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from stages.anonymization import detect_in_image, map_images, mask_nadir, redact_detections
from stages.anonymization.detection import Detections
from stages.ingest.blur_history import is_recorded_as_blurred, is_stored_blurred
from stages.ingest.identity import (
    REMOVED_REASON,
    RemovalFilter,
    find_predecessor,
    hash_image_file,
    load_removal_filter,
)
from stages.ingest.image_decoding import DecodedImage, decode_capture, suppress_pillow_warnings
from stages.ingest.settings import IngestSettings
from stages.ingest.source import Capture, Skipped, UnusableImageError, create_skip
from stages.instances.method import InstanceMethod, get_ingest_method
from stages.instances.pipeline import store_photo_instances
from stages.store.database import Database, create_staging_id
from stages.store.erasure import erase_pixels
from stages.store.images import save_mask, save_photo
from stages.store.ingest_tables import IngestTables
from stages.store.photo_metadata import PhotoMetadata, read_metadata
from stages.store.schema import SourceFileRecord, StoredImageRecord
from stages.store.signatures import format_image_signatures
from stages.utils.hashing import compute_fingerprint


@dataclass(frozen=True)
class PreprocessTask:
    """A capture, and what the database has recorded about its origin."""

    capture: Capture
    source_file_id: str  # The fingerprint of `capture.origin`.
    previous_source: SourceFileRecord | None
    previous_image: StoredImageRecord | None  # The image that `previous_source` supplied.

    @property
    def known_photo_id(self) -> str | None:
        """The id of the photo if the source file is unchanged, so that its bytes need not be hashed."""
        source = self.previous_source
        return source.photo_id if source and source.version == self.capture.version else None


class PreprocessResult(NamedTuple):
    """The image that a capture is to be stored as."""

    record: StoredImageRecord
    staging_id: str | None = None  # The id of its staged files, or None if the stored image is current.
    has_mask: bool = False  # Whether a mask is staged too.
    replaced_id: str | None = None  # The stored photo of which it is an edited version.
    has_instances: bool = False  # Whether instances are staged too.


class ImagePolicy:
    """Decides from `settings` and from earlier runs how an image must be stored in `db`."""

    def __init__(self, db: Database, settings: IngestSettings) -> None:
        self._db = db
        self._settings = settings
        self._hash_mask = cache(hash_image_file)  # One mask usually applies to a whole directory.

    def should_blur(self, capture: Capture, record: StoredImageRecord | None) -> bool:
        """Return whether to blur `capture`. It is always blurred if its `record` says so."""
        return is_recorded_as_blurred(record) or bool(self._settings.get_detector(is_blurred=capture.blurred))

    def compute_fingerprint(self, capture: Capture, max_width: int, blur: bool) -> str:
        """Return the preprocessing fingerprint of `capture`. Databases store it, so it must not change."""
        mask_hash = capture.mask and self._hash_mask(capture.mask)
        redaction = "blur and nadir" if blur and capture.is_panorama else blur
        geometry = capture.calibration or capture.crop
        return compute_fingerprint(max_width, capture.is_panorama, geometry, mask_hash, redaction)

    def get_max_width(self, capture: Capture, photo_id: str, record: StoredImageRecord | None) -> int:
        """Return the width limit that the caller set, or else the one that `photo_id` is stored with."""
        max_width = self._settings.get_max_width(capture.tags)
        if self._settings.is_max_width_set(capture.tags):
            return max_width
        if record and self._is_fingerprint_current(capture, max_width, record):
            return max_width
        photo = self._db.photos.get_rows([photo_id]).get(photo_id)
        if photo and (photo.projection == "equirectangular") != capture.is_panorama:
            return max_width
        return read_metadata(self._db, photo_id).max_width or (photo.width if photo else max_width)

    def find_current_result(
        self, capture: Capture, record: StoredImageRecord | None
    ) -> PreprocessResult | None:
        """Return a result without staged files if the image of `record` is what `capture` would produce."""
        if not record or record.file_signatures != format_image_signatures(self._db, record.id):
            return None
        if not self._is_fingerprint_current(capture, self.get_max_width(capture, record.id, record), record):
            return None
        status = _get_anonymization_status(capture, self.should_blur(capture, record))
        return PreprocessResult(replace(record, anonymization=status))

    def _is_fingerprint_current(self, capture: Capture, max_width: int, record: StoredImageRecord) -> bool:
        fingerprint = self.compute_fingerprint(capture, max_width, self.should_blur(capture, record))
        return fingerprint == record.preprocessing_fingerprint


def preprocess_batch(
    db: Database,
    staging_db: Database,
    settings: IngestSettings,
    tasks: Sequence[PreprocessTask],
    uses_detector: bool,
) -> list[PreprocessResult | Skipped]:
    """Return a result or a skip for each of `tasks`. New images are written to `staging_db`, never to `db`.

    The `fetch` of each capture must only return a file that the caller has already fetched.
    """
    with suppress_pillow_warnings():
        photo_ids = list(map_images(_compute_photo_id, zip(tasks), uses_detector=False))
        records = IngestTables(db).stored_images.get_rows(id for id in photo_ids if isinstance(id, str))
        policy = ImagePolicy(db, settings)
        preprocessor = _Preprocessor(
            db=db,
            staging_db=staging_db,
            settings=settings,
            policy=policy,
            removals=load_removal_filter(db),
            records=records,
            instance_method=get_ingest_method(db, settings.detector) if uses_detector else None,
        )
        calls = zip(tasks, photo_ids, strict=True)
        return list(map_images(preprocessor.run_task, calls, uses_detector=uses_detector))


@dataclass(frozen=True)
class _Preprocessor:
    db: Database
    staging_db: Database
    settings: IngestSettings
    policy: ImagePolicy
    removals: RemovalFilter
    records: dict[str, StoredImageRecord]  # The existing records of the photos in the batch.
    instance_method: InstanceMethod | None  # None leaves the instances to the depth stage.

    def run_task(self, task: PreprocessTask, photo_id: str | Skipped) -> PreprocessResult | Skipped:
        if isinstance(photo_id, Skipped):
            return photo_id
        try:
            return self._preprocess_image(task, photo_id)
        except UnusableImageError as error:
            return create_skip(task.capture.name, error)

    def _preprocess_image(self, task: PreprocessTask, photo_id: str) -> PreprocessResult:
        capture = task.capture
        record = self.records.get(photo_id)
        is_new = not record and not self.db.get_item_path("photos", photo_id).exists()
        has_removed_tags = is_new and self.removals.has_matching_tags(capture)
        if self.removals.has_id(photo_id) or (has_removed_tags and not task.previous_image):
            raise UnusableImageError(REMOVED_REASON)
        default_width = self.settings.get_max_width(capture.tags)
        replaced_id = find_predecessor(self.db, capture, photo_id, task.previous_image, default_width)
        # A stored photo can have the tags of a removed photo, and its edited file must still replace it.
        if has_removed_tags and not replaced_id:
            raise UnusableImageError(REMOVED_REASON)
        if result := self.policy.find_current_result(capture, record):
            return result._replace(replaced_id=replaced_id)
        # An edited version inherits the width limit and the blurring of the photo that it replaces.
        history_id = photo_id
        if replaced_id and is_new:
            history_id = replaced_id
            record = IngestTables(self.db).stored_images.get_rows([replaced_id]).get(replaced_id)
        max_width = self.policy.get_max_width(capture, history_id, record)
        image = decode_capture(capture, max_width)
        if (
            is_new
            and (has_removed_tags or not replaced_id)
            and self.removals.has_matching_pixels(capture, image.pixel_hash, max_width)
        ):
            raise UnusableImageError(REMOVED_REASON)
        blur = self.policy.should_blur(capture, record) or is_stored_blurred(
            self.db, capture, history_id, record
        )
        detections = None
        if blur:
            detections = detect_in_image(image.rgb, self.settings.detector, is_panorama=capture.is_panorama)
            image = _anonymize_decoded_image(image, detections, self.settings.detector, capture.is_panorama)
        return self._stage_image(capture, photo_id, image, max_width, detections)._replace(
            replaced_id=replaced_id
        )

    def _stage_image(
        self,
        capture: Capture,
        photo_id: str,
        image: DecodedImage,
        max_width: int,
        detections: Detections | None,
    ) -> PreprocessResult:
        """`detections` are those that `image` was blurred with, or None if it was not blurred."""
        is_blurred = detections is not None
        staging_id = create_staging_id()
        has_mask = image.valid_mask is not None
        if image.valid_mask is not None:
            save_mask(self.staging_db, staging_id, image.valid_mask, is_user_mask=bool(capture.mask))
            image = image._replace(rgb=erase_pixels(image.rgb, image.valid_mask), jpeg=None)
        metadata = PhotoMetadata(blurred=is_blurred, masked=has_mask, max_width=max_width)
        save_photo(self.staging_db, staging_id, image.rgb, image.jpeg, metadata)
        has_instances = False
        if detections is not None and (method := self.instance_method):
            store_photo_instances(
                self.staging_db, staging_id, image.rgb, detections, method, capture.is_panorama
            )
            has_instances = True
        # A stored photo keeps its group here. The catalog update changes the label along with the sequence.
        existing = self.records.get(photo_id)
        record = StoredImageRecord(
            id=photo_id,
            preprocessing_fingerprint=self.policy.compute_fingerprint(capture, max_width, is_blurred),
            file_signatures=format_image_signatures(self.staging_db, staging_id),
            pixel_hash=image.pixel_hash,
            width=image.rgb.shape[1],
            height=image.rgb.shape[0],
            directory_fingerprint=existing.directory_fingerprint
            if existing
            else compute_fingerprint(capture.group),
            sequence_label=existing.sequence_label if existing else capture.tags.sequence,
            anonymization=_get_anonymization_status(capture, is_blurred),
        )
        return PreprocessResult(record, staging_id=staging_id, has_mask=has_mask, has_instances=has_instances)


def _compute_photo_id(task: PreprocessTask) -> str | Skipped:
    try:
        return task.known_photo_id or hash_image_file(task.capture.fetch())
    except UnusableImageError as error:
        return create_skip(task.capture.name, error)


def _anonymize_decoded_image(
    image: DecodedImage, detections: Detections, detector: str, is_panorama: bool
) -> DecodedImage:
    valid_mask = image.valid_mask
    if is_panorama:
        valid_mask = mask_nadir(np.ones(image.rgb.shape[:2], bool) if valid_mask is None else valid_mask)
    rgb = redact_detections(image.rgb, detections, detector, is_panorama=is_panorama)
    return image._replace(rgb=rgb, valid_mask=valid_mask, jpeg=None)


def _get_anonymization_status(capture: Capture, is_blurred: bool) -> str:
    if is_blurred:
        return "blurred"
    return "as given" if capture.blurred else "unchecked"
