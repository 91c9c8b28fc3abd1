"""A mock of Panoramax and Mapillary on the loopback interface, with their truncation and failure modes."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.landmarks import encode_image
from tests.support.photos import make_image, to_unix_time

TOKEN = "MLY|4242|0123456789abcdef"
CAPTURE_TIME = to_unix_time("2024-05-31T12:00:00Z")


@dataclass
class ServedImage:
    id: int
    lat: float
    lon: float
    time: float = CAPTURE_TIME
    is_panorama: bool = False
    panoramax: dict = field(default_factory=dict)  # Overrides of the STAC properties.
    mapillary: dict = field(default_factory=dict)  # Overrides of the Graph API fields.
    pixels: object = None

    def encode_jpeg(self):
        default_pixels = make_image(self.id, (64, 32 if self.is_panorama else 48))
        return encode_image(default_pixels if self.pixels is None else self.pixels, "JPEG", quality=95)


class ProviderServer(ThreadingHTTPServer):
    """A response is a tuple of status, body and headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.file_host_url = self.url
        self.images = []
        self.requests = []  # The path with its query, and the Authorization header.
        self.inject_fault = lambda path: None  # It can return a response that replaces the normal one.
        self.signature = 0  # URLs with a lower signature have expired.
        self.page_size = None  # Panoramax paginates only if this is set.
        self.max_images_per_box = 10**6  # Mapillary fails on a box with more images.

    def list_downloads(self):
        return [path for path, _ in self.requests if path.startswith("/files/")]

    def create_response(self, path, query, authorization):
        images_by_id = {str(image.id): image for image in self.images}
        if path.startswith("/moved/"):
            return 302, b"", {"Location": f"{self.file_host_url}/files/{path[7:]}?sig={query['sig']}"}
        if path.startswith("/files/"):
            if int(query["sig"]) < self.signature:
                return 403, b"URL signature expired", {}
            image = images_by_id.get(path.split("/")[2])
            return (200, image.encode_jpeg(), {}) if image else (404, b"", {})
        if path == "/search":
            return 200, self._search_stac(query), {}
        if authorization != f"OAuth {TOKEN}":
            return make_graph_error(400, 190, f"Malformed access token {(authorization or '')[6:]}")
        if path == "/images":
            return self._search_graph(query)
        if image := images_by_id.get(path[1:]):
            return 200, self._make_graph_node(image, query), {}
        return make_graph_error(400, 100, "Unsupported get request. Object does not exist")

    def _find_images(self, query, since, until):
        west, south, east, north = map(float, query["bbox"].split(","))
        assert -180 <= west < east <= 180
        since, until = (to_unix_time(text) if text not in (None, "..") else None for text in (since, until))
        matches = [
            image
            for image in self.images
            if west <= image.lon <= east and south <= image.lat <= north
            if (since or 0) <= image.time <= (until or 1e12)
        ]
        center = complex(west + east, south + north) / 2
        return sorted(matches, key=lambda image: abs(complex(image.lon, image.lat) - center))

    def _search_stac(self, query):
        if "ids" in query:
            matches = [image for image in self.images if str(image.id) == query["ids"]]
        else:
            matches = self._find_images(query, *query.get("datetime", "../..").split("/"))
        start = int(query.get("start", 0))
        end = start + (self.page_size or int(query.get("limit", 10)))
        next_url = f"{self.url}/search?bbox={query.get('bbox')}&start={end}"
        return {
            "features": [self._make_stac_item(image) for image in matches[start:end]],
            "links": [{"rel": "next", "href": next_url}] if self.page_size else [],
        }

    def _make_stac_item(self, image):
        properties = {
            "datetime": datetime.fromtimestamp(image.time, UTC).isoformat(),
            "license": "etalab-2.0",
            "view:azimuth": 90,
            "pers:interior_orientation": {
                "field_of_view": 360 if image.is_panorama else 70,
                "camera_model": "MAX",
                "sensor_array_dimensions": [5760, 2880] if image.is_panorama else [4000, 3000],
            },
        }
        return {
            "id": str(image.id),
            "collection": "walk",
            "geometry": {"type": "Point", "coordinates": [image.lon, image.lat]},
            "providers": [{"name": f"author {image.id % 2}", "roles": ["producer"]}],
            "assets": {
                size: {"href": f"{self.url}/moved/{image.id}/{size}?sig={self.signature}"}
                for size in ("hd", "sd", "thumb")
            },
            "properties": properties | image.panoramax,
        }

    def _search_graph(self, query):
        west, south, east, north = map(float, query["bbox"].split(","))
        if max(east - west, north - south) >= 0.01:
            return make_graph_error(400, 100, "The box is too large")
        matches = self._find_images(query, query.get("start_captured_at"), query.get("end_captured_at"))
        if len(matches) > self.max_images_per_box:
            return make_graph_error(500, 1, "Please reduce the amount of data you're asking for")
        max_count = int(0.96 * int(query["limit"]))
        return 200, {"data": [self._make_graph_node(image, query) for image in matches[:max_count]]}, {}

    def _make_graph_node(self, image, query):
        node = {
            "id": str(image.id),
            "sequence": "walk",
            "captured_at": round(image.time * 1000),
            "creator": {"username": f"author {image.id % 2}", "id": "7"},
            "geometry": {"type": "Point", "coordinates": [image.lon, image.lat]},
            "compass_angle": 90,
            "camera_type": "spherical" if image.is_panorama else "perspective",
            "width": 5760 if image.is_panorama else 4000,
            "height": 2880 if image.is_panorama else 3000,
            "thumb_2048_url": f"{self.file_host_url}/files/{image.id}/sd?sig={self.signature}",
            "thumb_original_url": f"{self.file_host_url}/files/{image.id}/hd?sig={self.signature}",
        } | image.mapillary
        return {key: value for key, value in node.items() if key in query["fields"].split(",")}


def make_graph_error(status, code, message):
    return status, {"error": {"message": message, "type": "OAuthException", "code": code}}, {}


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        authorization = self.headers["Authorization"]
        self.server.requests.append((self.path, authorization))
        fault = self.server.inject_fault(url.path)
        query = dict(parse_qsl(url.query))
        status, body, headers = fault or self.server.create_response(url.path, query, authorization)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def run_provider_server():
    with ProviderServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()
