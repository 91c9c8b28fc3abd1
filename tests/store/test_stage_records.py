import pytest

from stages.errors import InputError

SETTINGS = {"size": 1}


@pytest.fixture
def stages(db):
    for stage in "ingest", "depth", "index":
        db.stages.save_record(stage, {}, SETTINGS, content_token="a")
    return db.stages


def test_changed_content_makes_every_later_stage_stale(stages):
    stages.save_record("ingest", {}, content_token="a")
    assert stages.get_state("index") == "current"
    assert stages.get_state("index", {"size": 2}) == "stale"
    assert stages.get_state("pair") == "missing"
    stages.save_record("ingest", {}, content_token="b")
    assert stages.get_state("depth") == "stale"
    assert stages.get_state("index") == "stale"
    with pytest.raises(InputError, match="swm depth --db"):
        stages.require_current("index")


@pytest.mark.parametrize("stage", ["depth", "interpolate"])
def test_report_is_cached_until_settings_files_or_inputs_change(db, stages, stage):
    stages.save_record(stage, {"count": 3}, SETTINGS, signature="files")
    assert stages.load_cached_report(stage, SETTINGS, "files", ["clips"]) == {"count": 3}
    assert stages.load_cached_report(stage, {"size": 2}, "files") is None
    assert stages.load_cached_report(stage, SETTINGS, "other files") is None
    db.corruption.mark_item("clips", "ab12")
    assert stages.load_cached_report(stage, SETTINGS, "files", ["clips"]) is None
    assert stages.load_cached_report(stage, SETTINGS, "files", ["depth"]) == {"count": 3}
    stages.invalidate_record("ingest")
    assert stages.load_cached_report(stage, SETTINGS, "files") is None
