import numpy as np
import pytest

from stages import index
from stages.errors import InputError
from stages.store.spatial_index import SpatialIndex
from tests.support.town import Town


def test_report_counts_eight_views_per_panorama_and_only_complete_photos(town):
    panorama_ids = town.add_street("car", stop=40)
    town.add_street("phone", stop=20, hfov=60, time=90_000)
    town.db.get_item_path("depth", panorama_ids[0]).unlink()
    town.db.poses.delete_rows([panorama_ids[1]])
    assert index.run(town.db) == index.IndexReport(photos=6, panoramas=3, views=27, captures=2, left_out=2)


@pytest.mark.parametrize(
    "origin", [(37.5, 127.0), (-16.8, 179.9999), (0.0, 0.0), (78.2, -15.6), (89.999, 0.0)]
)
def test_query_matches_full_scan(tmp_path, origin):
    town = Town.create(tmp_path / "db", *origin)
    rng = np.random.default_rng(0)
    town.add_sequence("scatter", rng.uniform(-400, 400, (300, 2)))
    spatial_index = SpatialIndex.load(town.build_index())
    for center in rng.uniform(-300, 300, (20, 2)):
        lat, lon, _ = town.frame.to_geodetic(np.append(center, 0))
        ids = spatial_index.entries["id"][spatial_index.find_rows(lat, lon, 80)].astype(str).tolist()
        assert len(ids) == len(set(ids)) < 100
        expected = {
            key for key, position in town.positions.items() if np.linalg.norm(position[:2] - center) <= 80
        }
        assert expected <= set(ids)


def test_captures_split_at_pauses_but_not_at_midnight(town):
    midnight = 86_400 * 20_000
    for name, time in [("a", midnight - 5), ("b", midnight + 600), ("c", midnight + 30_000), ("d", None)]:
        town.add_street(name, time=time)
    entries = SpatialIndex.load(town.build_index()).entries
    captures = [set(entries["capture"][entries["sequence"] == sequence].tolist()) for sequence in range(4)]
    assert captures == [{0}, {0}, {1}, {-4}]


@pytest.mark.slow
def test_capture_without_pauses_is_split_into_days(town):
    for half_hour in range(120):
        town.add_sequence(f"{half_hour:03d}", [(0, half_hour)], time=1e6 + 1800 * half_hour)
    entries = SpatialIndex.load(town.build_index()).entries
    assert entries["capture"].tolist() == (entries["sequence"] // 48).tolist()


def test_index_is_rebuilt_only_when_stale_or_corrupt(town):
    town.add_street("a")
    path = town.build_index().get_path("index.npy")
    mtime_ns = path.stat().st_mtime_ns
    assert index.run(town.db).photos == 11
    assert path.stat().st_mtime_ns == mtime_ns
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="swm index"):
        SpatialIndex.load(town.db)
    assert len(SpatialIndex.load(town.build_index()).entries) == 11
    town.add_street("b", east=100)
    assert index.run(town.db).photos == 22


@pytest.mark.slow
def test_command_names_missing_stage(town, run_swm):
    assert "swm ingest" in run_swm("index", "--db", town.db.root, exit_code=2).stderr


def test_database_without_posed_photos_is_rejected(town):
    town.db.stages.save_record("ingest", {})
    town.db.stages.save_record("depth", {})
    with pytest.raises(InputError, match="both a pose and depth"):
        index.run(town.db)
