import numpy as np
import pytest
from pyproj import Proj

from stages.geometry.cameras import DepthMap
from stages.geometry.geodesy import GeoPose, LocalFrame
from stages.inspect.orthophoto import build_orthophoto
from stages.store.depths import save_depth
from stages.store.images import save_photo
from stages.store.queries import iter_photo_locations
from tests.support.inspect_page import create_catalog, decode_data_url

MARKER_POSITION = np.array([6.0, 1.5, -2.0])


def save_marker_view(db, frame, pose):
    """Store the photo and depth of a gray plane 2 m below `pose`, with a red disk at MARKER_POSITION."""
    camera = frame.create_camera(GeoPose(pose.lat, pose.lon, 0, 90), 640, 480, 60)
    downward_components = -(camera.compute_rays() @ camera.rotation[2])
    distance = (2 / np.maximum(downward_components, 1e-4)).astype(np.float32)
    offsets = camera.unproject_distances(distance) - MARKER_POSITION
    is_marker = np.linalg.norm(offsets, axis=-1, keepdims=True) < 0.6
    save_photo(db, pose.id, np.where(is_marker, [255, 0, 0], 90).astype(np.uint8))
    depth = DepthMap(distance, np.ones_like(distance), distance > 0, np.array([0, -1, 0, 2]))
    save_depth(db, pose.id, depth, "")


@pytest.mark.parametrize("origin", [(0.0, 10.0), (-64.0, -70.0), (55.7, 13.2)])
def test_ground_marker_appears_at_its_location(tmp_path, origin):
    frame = LocalFrame(*origin)
    db = create_catalog(tmp_path / "db", frame.to_geodetic(np.array([[0.0, 0, 0], [1, 0.5, 0]]))[:, :2])
    for pose in db.poses.list_rows():
        save_marker_view(db, frame, pose)
    orthophoto = build_orthophoto(db, list(iter_photo_locations(db)))
    mercator = Proj("EPSG:3857")
    red_positions = []
    for tile in orthophoto["tiles"]:
        rgba = decode_data_url(tile["image"])
        rows, columns = np.nonzero((rgba[..., 0] > 170) & (rgba[..., 3] > 128))
        x, y = mercator(*tile["corner"][::-1])
        cell_size = orthophoto["tile_size"] / len(rgba)
        lon, lat = mercator(x + (columns + 0.5) * cell_size, y - (rows + 0.5) * cell_size, inverse=True)
        red_positions.extend(frame.to_local(lat, lon)[:, :2])
    assert np.linalg.norm(np.mean(red_positions, axis=0) - MARKER_POSITION[:2]) < 0.08
