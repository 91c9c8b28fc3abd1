import numpy as np
import pytest

from stages.errors import InputError
from stages.geometry.instances import Instances
from stages.store import posed_dataset
from tests.support.stored_items import RGB, make_depth_map, make_photo, make_pose

SETTINGS = {"seed": 1}


@pytest.fixture
def dataset(db):
    posed_dataset.save_posed_view(db, "ab12", RGB, make_depth_map())
    posed_dataset.save_posed_rows(db, [make_photo()], [make_pose(method="exact")])
    posed_dataset.finish_posed_dataset(db, {"views": 1}, SETTINGS, [make_photo()])
    return db


def test_finished_dataset_is_current_until_next_write(dataset):
    assert posed_dataset.load_posed_dataset_report(dataset, SETTINGS) == {"views": 1}
    assert posed_dataset.load_posed_dataset_report(dataset, {"seed": 2}) is None
    posed_dataset.save_posed_rows(dataset, [], [])
    assert dataset.stages.get_state("ingest") == dataset.stages.get_state("depth") == "missing"


def test_rewriting_corrupt_view_keeps_later_stages_current(dataset):
    dataset.stages.save_record("index", {})
    dataset.corruption.mark_item("photos", "ab12")
    assert not posed_dataset.has_posed_view(dataset, "ab12")
    posed_dataset.save_posed_view(dataset, "ab12", RGB, make_depth_map())
    posed_dataset.finish_posed_dataset(dataset, {"views": 1}, SETTINGS, [make_photo()])
    assert posed_dataset.has_posed_view(dataset, "ab12")
    assert dataset.stages.get_state("index") == "current"


def test_other_photos_are_rejected(dataset):
    posed_dataset.require_no_other_photos(dataset, {"ab12"})
    with pytest.raises(InputError, match="contains other photos"):
        posed_dataset.require_no_other_photos(dataset, {"cd34"})


def test_replaced_view_loses_objects_of_its_old_pixels(dataset):
    instances = Instances(np.ones((2, 2), np.uint8), np.zeros(1, np.uint8), np.ones(1, np.float32))
    posed_dataset.save_posed_view(dataset, "ab12", RGB, make_depth_map(), instances=instances)
    assert dataset.get_item_path("instances", "ab12").exists()
    posed_dataset.save_posed_view(dataset, "ab12", 255 - RGB, make_depth_map())
    assert not dataset.get_item_path("instances", "ab12").exists()
