"""Time the bookkeeping of ingest on many tiny photos: a first run, a rerun and an added drive.

Usage: python benchmarks/ingest_scale.py [PHOTOS] [tags|csv|one-csv]

PHOTOS is the number of photos. Their locations come from EXIF, from a photos.csv in each drive's directory,
or from one photos.csv in the parent directory. The times include start-up.
"""

import io
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from measure import run_swm
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

PHOTOS_PER_DRIVE = 1000
CSV_HEADER = "file,lat,lon,time\n"
JPEG_START_MARKER = b"\xff\xd8"
APP1_MARKER = b"\xff\xe1"


def insert_exif(jpeg: bytes, exif: Image.Exif) -> bytes:
    """Add `exif` to `jpeg` without encoding the image again."""
    payload = exif.tobytes()
    segment = APP1_MARKER + (len(payload) + 2).to_bytes(2) + payload
    return JPEG_START_MARKER + segment + jpeg.removeprefix(JPEG_START_MARKER)


def write_drive(root: Path, drive_index: int, location_source: str) -> Path:
    """Write PHOTOS_PER_DRIVE photos into a new directory in `root`, and return that directory."""
    directory = root / f"drive{drive_index:04}"
    directory.mkdir(parents=True)
    jpeg = io.BytesIO()
    Image.new("RGB", (64, 32), "gray").save(jpeg, "JPEG")
    east_arcsec = drive_index * 0.4
    rows = []
    for photo_index in range(PHOTOS_PER_DRIVE):
        timestamp = datetime.fromtimestamp(1_600_000_000 + drive_index * 10_000 + photo_index, UTC)
        north_arcsec = photo_index * 0.3
        exif = Image.Exif()
        exif[Base.Model] = "Rig"
        exif[IFD.Exif] = {Base.DateTimeOriginal: f"{timestamp:%Y:%m:%d %H:%M:%S}"}
        if location_source == "tags":
            exif[IFD.GPSInfo] = {
                GPS.GPSLatitude: (37, 30, north_arcsec),
                GPS.GPSLongitude: (127, 0, east_arcsec),
            }
        name = f"{photo_index:05}.jpg"
        (directory / name).write_bytes(insert_exif(jpeg.getvalue(), exif))
        lat = 37.5 + north_arcsec / 3600
        lon = 127 + east_arcsec / 3600
        rows.append(f"{name},{lat:.7f},{lon:.7f},{timestamp.isoformat()}\n")
    if location_source == "csv":
        (directory / "photos.csv").write_text(CSV_HEADER + "".join(rows))
    elif location_source == "one-csv":
        with (root / "photos.csv").open("a") as csv_file:
            if drive_index == 0:
                csv_file.write(CSV_HEADER)
            csv_file.writelines(f"{directory.name}/{row}" for row in rows)
    return directory


def time_ingest(label: str, source: Path, db: Path, photo_count: int) -> None:
    result = run_swm("ingest", source, "--db", db, "--no-blur", "--processes", 1)
    print(
        f"{label:28} {result.wall_s:7.1f} s, {result.cpu_s:7.1f} of CPU, "
        f"{1e6 * result.cpu_s / photo_count:6.0f} µs per photo, {result.peak_bytes / 2**20:5.0f} MiB"
    )


def main(requested_count: int, location_source: str) -> None:
    drive_count = max(1, requested_count // PHOTOS_PER_DRIVE)
    photo_count = drive_count * PHOTOS_PER_DRIVE
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory, "photos")
        db = Path(directory, "db")
        for drive_index in range(drive_count):
            write_drive(root, drive_index, location_source)
        time_ingest(f"first run of {photo_count}", root, db, photo_count)
        time_ingest("rerun", root, db, photo_count)
        write_drive(root, drive_count, location_source)
        time_ingest(f"add {PHOTOS_PER_DRIVE}, from the root", root, db, PHOTOS_PER_DRIVE)
        drive_directory = write_drive(root, drive_count + 1, location_source)
        time_ingest(f"add {PHOTOS_PER_DRIVE}, from the drive", drive_directory, db, PHOTOS_PER_DRIVE)
        table_bytes = sum(path.stat().st_size for path in db.glob("*.sqlite"))
        print(f"tables: {table_bytes / (photo_count + 2 * PHOTOS_PER_DRIVE):.0f} bytes per photo")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000, sys.argv[2] if sys.argv[2:] else "tags")
