"""The rows of the SQLite tables, and their stored names in format 1.

Each schema maps Python field names to SQL column names, and fingerprints hash the column names. A field can
therefore be renamed by changing its key in the map. The column names, their order and the values are fixed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from stages.geometry.geodesy import GeoPose
from stages.store.layout import CATALOG_FILE, INGEST_FILE

Projection = Literal["perspective", "fisheye", "equirectangular"]

SYNTH_DEVICE = "swm synth"
"""The `device` of the photos of a synthetic city."""


@dataclass(frozen=True)
class TableSchema[Row]:
    """The definition of a table whose primary key is `id`."""

    file_name: str
    name: str
    row_type: type[Row]
    columns: Mapping[str, str]  # SQL column by field name, in the order of the fields of `row_type`.
    order_by: tuple[str, ...] = ("id",)
    indexes: tuple[tuple[str, ...], ...] = ()

    @property
    def fields(self) -> list[str]:
        return list(self.columns)

    def to_payload(self, row: Row) -> dict[str, Any]:
        """Return the values of `row` by column name."""
        return {column: getattr(row, field) for field, column in self.columns.items()}


@dataclass(frozen=True)
class Photo:
    """A stored photo and the metadata of its source. None means that the source has no value."""

    id: str  # A hex digest.
    name: str  # The source file, relative to the directory that it was ingested from.
    sequence: str
    rank: int  # The capture order within the sequence.
    projection: Projection
    width: int  # The size of the stored, upright image.
    height: int
    lat: float
    lon: float
    alt: float | None = None
    time: float | None = None  # Unix seconds.
    heading: float | None = None
    pitch: float | None = None
    roll: float | None = None
    hfov: float | None = None
    gps_accuracy_m: float | None = None
    device: str = ""  # Make and model. Photos with the same device and size have the same intrinsics.
    author: str = ""
    licence: str = ""

    def to_payload(self) -> dict[str, Any]:
        return PHOTO_SCHEMA.to_payload(self)


PHOTO_SCHEMA = TableSchema(
    CATALOG_FILE,
    "photos",
    Photo,
    {
        "id": "id",
        "name": "name",
        "sequence": "sequence",
        "rank": "rank",
        "projection": "projection",
        "width": "width",
        "height": "height",
        "lat": "lat",
        "lon": "lon",
        "alt": "alt",
        "time": "time",
        "heading": "heading",
        "pitch": "pitch",
        "roll": "roll",
        "hfov": "hfov",
        "gps_accuracy_m": "gps_accuracy_m",
        "device": "device",
        "author": "author",
        "licence": "licence",
    },
    order_by=("sequence", "rank"),
    indexes=(("sequence", "rank"),),
)


@dataclass(frozen=True)
class Pose:
    """The camera of a photo. A photo that could not be posed has no row."""

    id: str
    method: Literal["solved", "given", "exact"]  # An exact pose is ground truth, and is never solved again.
    lat: float
    lon: float
    alt: float
    heading: float
    pitch: float
    roll: float
    hfov: float  # The field of view of the undistorted image in degrees, or 360 for a panorama.
    lens_focal: float = 0.0  # The distorted camera's focal length over the image width, or 0 if undistorted.
    k1: float = 0.0  # OpenCV's radial coefficients, or its fisheye coefficients for a fisheye photo.
    k2: float = 0.0

    @property
    def geo(self) -> GeoPose:
        return GeoPose(self.lat, self.lon, self.alt, self.heading, self.pitch, self.roll)

    def to_payload(self) -> dict[str, Any]:
        return POSE_SCHEMA.to_payload(self)


POSE_SCHEMA = TableSchema(
    CATALOG_FILE,
    "poses",
    Pose,
    {
        "id": "id",
        "method": "method",
        "lat": "lat",
        "lon": "lon",
        "alt": "alt",
        "heading": "heading",
        "pitch": "pitch",
        "roll": "roll",
        "hfov": "hfov",
        "lens_focal": "lens_focal",
        "k1": "k1",
        "k2": "k2",
    },
)


@dataclass(frozen=True)
class PoseAttempt:
    """The last attempt of the depth stage to pose a photo."""

    id: str
    fingerprint: str  # It covers the photo, its neighbors and the settings.
    failure: str = ""  # The reason why the photo has no pose.
    scale_sigma: float = 0.0  # The relative standard deviation of the metric scale around the photo.


POSE_ATTEMPT_SCHEMA = TableSchema(
    CATALOG_FILE,
    "attempts",
    PoseAttempt,
    {"id": "id", "fingerprint": "fingerprint", "failure": "failure", "scale_sigma": "scale_sigma"},
)


@dataclass(frozen=True)
class ImportedPoseRecord:
    """A photo whose metadata contains a pose from a reconstruction."""

    id: str


IMPORTED_POSE_SCHEMA = TableSchema(CATALOG_FILE, "imported_poses", ImportedPoseRecord, {"id": "id"})


@dataclass(frozen=True)
class SourceFileRecord:
    """A source file or a provider's image, as ingest last read it."""

    id: str  # The fingerprint of its path or provider id.
    version: str
    photo_id: str  # The digest of its bytes.


SOURCE_FILE_SCHEMA = TableSchema(
    INGEST_FILE, "origins", SourceFileRecord, {"id": "id", "version": "version", "photo_id": "photo"}
)


@dataclass(frozen=True)
class StoredImageRecord:
    """How the stored image of a photo was produced, and which photos it can form a sequence with."""

    id: str
    preprocessing_fingerprint: str  # It covers the size limit, the crop and the mask.
    file_signatures: str  # The result of `format_image_signatures` when the image was stored.
    pixel_hash: str  # The digest of the pixels before anonymization.
    width: int
    height: int
    directory_fingerprint: str  # The directory that the photo was first ingested from.
    sequence_label: str | None  # The sequence that its source names.
    anonymization: str  # "blurred" by ingest, "as given" by a source that blurs, or "unchecked" (--no-blur).


STORED_IMAGE_SCHEMA = TableSchema(
    INGEST_FILE,
    "receipts",
    StoredImageRecord,
    {
        "id": "id",
        "preprocessing_fingerprint": "recipe",
        "file_signatures": "files",
        "pixel_hash": "picture",
        "width": "width",
        "height": "height",
        "directory_fingerprint": "folder",
        "sequence_label": "label",
        "anonymization": "faces",
    },
    indexes=(("directory_fingerprint",), ("sequence_label",), ("anonymization",)),
)


@dataclass(frozen=True)
class DirectoryScan:
    """A fully ingested source directory. The row is deleted before any of its photos changes."""

    id: str  # The fingerprint of the file signatures, the sidecar entries of the files, and the settings.
    signature: str  # Like `id`, but with the sidecars' file signatures, so that they need not be read.
    photo_count: int
    sequence_names: str  # A JSON list of the sequences that contain its photos.
    skipped_files: str  # A JSON list of (file, reason) pairs.


DIRECTORY_SCAN_SCHEMA = TableSchema(
    INGEST_FILE,
    "visits",
    DirectoryScan,
    {
        "id": "id",
        "signature": "stamp",
        "photo_count": "photos",
        "sequence_names": "sequences",
        "skipped_files": "skipped",
    },
    indexes=(("signature",),),
)


@dataclass(frozen=True)
class PhotoScanLink:
    """The directory scan that last supplied a photo's metadata."""

    id: str
    scan_id: str


PHOTO_SCAN_LINK_SCHEMA = TableSchema(INGEST_FILE, "holders", PhotoScanLink, {"id": "id", "scan_id": "visit"})


@dataclass(frozen=True)
class SidecarRecord:
    """A photos.csv or image description file that was applied to the directories below it."""

    id: str  # The fingerprint of its directory.
    name: str


SIDECAR_SCHEMA = TableSchema(INGEST_FILE, "manifests", SidecarRecord, {"id": "id", "name": "name"})


@dataclass(frozen=True)
class SourceSettings:
    """The settings that were last used for one source."""

    id: str  # The fingerprint of the source's type and identity.
    values_json: str


SOURCE_SETTINGS_SCHEMA = TableSchema(
    INGEST_FILE, "source_settings", SourceSettings, {"id": "id", "values_json": "values_json"}
)


@dataclass(frozen=True)
class Migration:
    """A one-time update of the stored photos that has completed."""

    id: str


MIGRATION_SCHEMA = TableSchema(INGEST_FILE, "migrations", Migration, {"id": "id"})


def get_geo_pose_payload(pose: GeoPose) -> dict[str, float]:
    """Return `pose` under its stored keys, in the order of the arguments of `GeoPose`."""
    return {
        "lat": pose.lat,
        "lon": pose.lon,
        "alt": pose.alt,
        "heading": pose.heading,
        "pitch": pose.pitch,
        "roll": pose.roll,
    }
