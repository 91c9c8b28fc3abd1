"""XMP metadata: the pose and the crop of a panorama (GPano), and a copy of the GPS location."""

from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree

from stages.formats.values import InvalidValueError, parse_coordinate, parse_finite
from stages.ingest.metadata.tag_values import parse_heading_tag, parse_location_tags
from stages.ingest.source import PanoramaCrop, Tags, UnusableImageError

_GPANO_NAMESPACE = "http://ns.google.com/photos/1.0/panorama/"
_NAMESPACES = _GPANO_NAMESPACE, "http://ns.adobe.com/exif/1.0/"


def parse_xmp_fields(packet: bytes | str) -> dict[str, str]:
    """Return the GPano and EXIF values in `packet` by local name, from both attributes and elements."""
    packet = packet.encode() if isinstance(packet, str) else packet
    try:
        root = ElementTree.fromstring(packet[packet.find(b"<") : packet.rfind(b">") + 1])
    except (ParseError, ValueError, LookupError) as error:
        if _GPANO_NAMESPACE.encode() in packet:
            raise UnusableImageError(f"its GPano tags are corrupt ({error})") from error
        return {}
    fields = {}
    for node in root.iter():
        for key, value in (*node.attrib.items(), (node.tag, node.text or "")):
            namespace, _, name = key.partition("}")
            if namespace.removeprefix("{") in _NAMESPACES:
                fields[name] = value.strip()
    return fields


def parse_xmp_location(fields: dict[str, str]) -> Tags:
    """Return the location in the XMP `fields`, where "37,33.99N" is 37 degrees and 33.99 minutes north."""
    try:
        lat = parse_coordinate(fields.get("GPSLatitude", "").replace(",", " "), "NS")
        lon = parse_coordinate(fields.get("GPSLongitude", "").replace(",", " "), "EW")
    except InvalidValueError:
        return Tags()
    return parse_location_tags(lat, lon)


def parse_gpano_tags(fields: dict[str, str]) -> Tags:
    """Return the projection and the orientation in the XMP `fields`."""
    projection = fields.get("ProjectionType", "").lower()
    if projection == "cylindrical":
        raise UnusableImageError("it is a cylindrical panorama; export it as equirectangular")
    roll = parse_finite(fields.get("PoseRollDegrees"), -360, 360)
    return Tags(
        projection="equirectangular" if projection == "equirectangular" else None,
        heading=parse_heading_tag(fields.get("PoseHeadingDegrees")),
        pitch=parse_finite(fields.get("PosePitchDegrees"), -90, 90),
        roll=roll - 360 if roll and roll > 180 else roll,
    )


def compute_panorama_crop(fields: dict[str, str], width: int, height: int) -> PanoramaCrop | None:
    """Return the region that a `width` x `height` panorama with GPano `fields` covers, or None if it is full.

    The image may have been resized since it was tagged. A crop without tags is centered.
    """

    def get_pixels(name: str) -> float | None:
        return parse_finite(fields.get(f"{name}Pixels"))

    left = get_pixels("CroppedAreaLeft")
    top = get_pixels("CroppedAreaTop")
    full_width = get_pixels("FullPanoWidth") or 2 * (get_pixels("FullPanoHeight") or 0)
    tagged_width = get_pixels("CroppedAreaImageWidth") or (width if left else full_width)
    tagged_height = get_pixels("CroppedAreaImageHeight")
    width_fraction = tagged_width / full_width if full_width else 1.0
    height_fraction = width_fraction * 2 * height / width
    if (
        full_width
        and tagged_height
        and abs(height_fraction - 2 * tagged_height / full_width) > 0.02 * height_fraction
    ):
        raise UnusableImageError(
            f"its GPano tags describe {tagged_width:g}x{tagged_height:g} pixels, but it is {width}x{height}"
        )
    crop = PanoramaCrop(
        left=left / full_width if full_width and left is not None else (1 - width_fraction) / 2,
        top=2 * top / full_width if full_width and top is not None else (1 - height_fraction) / 2,
        width=width_fraction,
        height=height_fraction,
    )
    if not (
        0.02 < crop.width < 1.01 and crop.height > 0.02 and crop.top > -0.01 and crop.top + crop.height < 1.01
    ):
        raise UnusableImageError(
            f"it is tagged as a panorama, but its {width}x{height} pixels do not fit a 2:1 sphere"
        )
    is_full_sphere = min(crop.width, crop.height) > 0.995 and abs(crop.left) < 0.005
    return None if is_full_sphere else crop
