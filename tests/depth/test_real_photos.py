import pytest

from stages import ingest
from stages.store.database import Database


@pytest.mark.slow
def test_real_panoramas_are_upright_and_near_gps(tmp_path, real_data, solve_poses):
    db = Database.create(tmp_path)
    settings = ingest.IngestSettings(max_panorama_width=2048, blur=False)
    ingest.run(db, [real_data / "strasbourg" / "photos"], settings)
    solve_poses(db)
    for photo in db.photos.list_rows():
        pose = db.poses[photo.id]
        assert max(abs(pose.pitch), abs(pose.roll)) < 2
        assert abs(pose.lat - photo.lat) < 1e-5 and abs(pose.lon - photo.lon) < 1e-5
