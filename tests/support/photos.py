"""Small photos with metadata, written as cameras write them."""

from datetime import datetime

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

SEOUL = 37.5665, 126.978


def make_image(seed=0, size=(96, 64)):
    """Return a smooth, asymmetric image, so that compression preserves it and any flip is visible."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_LINEAR)


def write_photo(path, pixels=None, *, location=SEOUL, gps=None, camera=None, main=None, **save_options):
    """Write a photo, and return `path`. Without `pixels`, each file name gets a different image.

    `gps`, `camera` and `main` contain the tags of the GPS, Exif and main IFDs by name.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = make_image(list(bytes(path)[-12:])) if pixels is None else pixels
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, exif=_encode_exif(location, gps or {}, camera or {}, main or {}), **save_options)
    return path


def write_walk(directory, steps, **tags):
    """Write a photo for each of `steps`: a name, the seconds after noon, and the meters to the north."""
    for name, seconds, north_m in steps:
        camera = {"DateTimeOriginal": f"2024:05:31 12:{seconds // 60:02}:{seconds % 60:02}"}
        write_photo(directory / f"{name}.jpg", location=(37 + north_m / 111_000, 127), camera=camera, **tags)


def make_gpano_packet(**fields):
    attributes = " ".join(f'GPano:{name}="{value}"' for name, value in fields.items())
    return make_xmp_packet(f'<rdf:Description GPano:ProjectionType="equirectangular" {attributes}/>')


def make_xmp_packet(descriptions):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" '
        'xmlns:exif="http://ns.adobe.com/exif/1.0/" xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f"<rdf:RDF>{descriptions}</rdf:RDF></x:xmpmeta>\0"
    ).encode()


def to_unix_time(iso_text):
    return datetime.fromisoformat(iso_text).timestamp()


def compute_mean_error(actual, expected):
    """Return the mean absolute difference of two images, in gray levels."""
    assert actual.shape == expected.shape
    return np.abs(actual.astype(int) - expected).mean()


def _encode_exif(location, gps, camera, main):
    gps_fix = {}
    if location:
        lat, lon = location
        gps_fix = {
            "GPSLatitude": _to_sexagesimal(lat),
            "GPSLatitudeRef": "S" if lat < 0 else "N",
            "GPSLongitude": _to_sexagesimal(lon),
            "GPSLongitudeRef": "W" if lon < 0 else "E",
        }
    exif = Image.Exif()
    exif.update({Base[name]: value for name, value in main.items()})
    exif[IFD.GPSInfo] = {GPS[name]: value for name, value in (gps_fix | gps).items()}
    exif[IFD.Exif] = {Base[name]: value for name, value in camera.items()}
    return exif.tobytes()


def _to_sexagesimal(degrees):
    minutes, seconds = divmod(abs(degrees) * 3600, 60)
    return *divmod(minutes, 60), round(seconds, 5)
