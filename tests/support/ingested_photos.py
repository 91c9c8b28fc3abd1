"""A mock source, and helpers that inspect the photos of a database and the files derived from them."""

from itertools import groupby

import numpy as np

from stages.errors import InputError
from stages.ingest import Capture, Skipped, Tags
from stages.store.clip_plans import PlannedClip, load_clip_plans, save_clip_plans
from stages.store.clips import INTERPOLATED, Clip, ClipInfo, save_clip
from tests.support.photos import write_photo


class MockProvider:
    """A source of `count` photos that records its downloads, and fails at the index `fail_at`."""

    def __init__(self, directory, count, fail_at=None):
        self.directory = directory
        self.count = count
        self.fail_at = fail_at
        self.fetched_indices = set()

    def __len__(self):
        return self.count + 1

    def __iter__(self):
        yield Skipped("withdrawn", "the provider has withdrawn it")
        for index in range(self.count):
            if index == self.fail_at:
                raise InputError("The connection was reset.")
            tags = Tags(lat=1, lon=2, time=index, projection="perspective", sequence="s", author="City")
            yield Capture(
                f"../{index}", f"provider/{index}", "", "", tags, lambda i=index: self.fetch_photo(i)
            )

    def fetch_photo(self, index):
        self.fetched_indices.add(index)
        return write_photo(self.directory / f"{index}.jpg", location=None)


def store_clip(db, clip_id, trajectory_type=INTERPOLATED):
    rgb = np.zeros((1, 8, 8, 3), np.uint8)
    distance = np.ones((1, 8, 8))
    info = ClipInfo(clip_id, trajectory_type, time=0, fps=16, hfov=90, caption="", poses=[])
    save_clip(db, Clip(info, rgb, distance, moving=distance > 1, ground=np.zeros((1, 4))))


def store_interpolated_clip(db, photo_id):
    """Store a clip, with the id of the photo, that the clip plans attribute to that photo."""
    store_clip(db, photo_id)
    save_clip_plans(db, load_clip_plans(db) | {photo_id: [PlannedClip(photo_id, photo_id, photo_id, 1)]})


def store_derived_files(db, photo_id):
    store_interpolated_clip(db, photo_id)
    holdout_path = db.root / "holdout/generation/split/depth" / photo_id[:2] / f"{photo_id}.npz"
    for path in db.get_item_path("depth", photo_id), db.get_item_path("points", photo_id), holdout_path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def find_files(db, photo_id):
    return sorted(db.root.rglob(f"{photo_id}*"))


def get_photo_id(db, name):
    (photo,) = db.photos.list_rows(name=name)
    return photo.id


def list_names(db):
    return sorted(photo.name for photo in db.photos.list_rows())


def list_sequences(db):
    """Return each sequence as the names of its photos in order, and check that its ranks are consecutive."""
    sequences = [
        list(photos) for _, photos in groupby(db.photos.list_rows(), key=lambda photo: photo.sequence)
    ]
    assert all([photo.rank for photo in photos] == list(range(len(photos))) for photos in sequences)
    return sorted(" ".join(photo.name.removesuffix(".jpg") for photo in photos) for photos in sequences)
