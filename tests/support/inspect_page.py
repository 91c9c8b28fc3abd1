"""Databases, pages and browser actions for the tests of the inspect stage."""

import base64
import io
import json
import re

import numpy as np
from PIL import Image

from stages import inspect
from stages.store.database import Database
from stages.store.schema import Photo, Pose

MARKUP = (
    """</script><!--"'><img src=x onerror="window.ran=1"><script>window.ran=1</script>{{7*7}}&amp;[red]"""
)
WAIT_FOR_PAINT = (
    "new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(resolve))))"
)


def create_catalog(root, locations, times=None, has_poses=True):
    """Return a database with a photo at each (lat, lon), but no image files. Photo i is named i.jpg."""
    db = Database.create(root)
    rows = [
        (f"{index * 2654435761 % 2**32:08x}", index, float(lat), float(lon))
        for index, (lat, lon) in enumerate(locations)
    ]
    db.photos.write_rows(
        Photo(id, f"{index}.jpg", "walk", index, "perspective", 64, 48, lat, lon, time=times and times[index])
        for id, index, lat, lon in rows
    )
    if has_poses:
        db.poses.write_rows(Pose(id, "given", lat, lon, 0, 90, 0, 0, 60) for id, _, lat, lon in rows)
    db.stages.save_record("ingest", {})
    return db


def write_page(db, **settings):
    """Write page.html next to `db`, and return its path."""
    path = db.root.with_name("page.html")
    inspect.run(db, inspect.InspectSettings(**settings), path)
    return path


def read_page_data(path):
    """Return the JSON data that the page at `path` embeds."""
    return json.loads(re.search(r"^const DATA = (.*);$", path.read_text(), re.MULTILINE)[1])


def decode_data_url(data_url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))))


def get_map_pixel(page, lat, lon):
    x, y = page.evaluate("(location) => streetMap.toScreen(projectLocation(location))", [lat, lon])
    return {"x": x, "y": y}


def click_location(page, lat, lon):
    page.locator("#street-map").click(position=get_map_pixel(page, lat, lon))
