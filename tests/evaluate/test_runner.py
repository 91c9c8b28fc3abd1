"""The report does not depend on how the tasks are distributed or where they are interrupted."""

import numpy as np
import pytest

from stages import evaluate
from stages.errors import InputError
from stages.evaluate import EvaluateSettings, leakage, runner
from stages.evaluate.aggregation import ScoreSeries
from stages.workers import Workers

IN_PROCESS = Workers(processes=1)


def read_tree(directory):
    return {
        path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob("*")
    }


def test_cached_scores_keep_array_names_of_version_0_2():
    arc_lengths_m, features, true_features = np.arange(6).reshape(3, 2)
    arrays = runner._pack_scores([[{}, {"fid": ScoreSeries(arc_lengths_m, features, true_features)}]])
    assert list(arrays) == ["0 1 fid along_m", "0 1 fid values", "0 1 fid true"]
    ((empty_scores, scores),) = runner._unpack_scores(arrays, case_count=1, row_count=2)
    assert empty_scores == {}
    assert np.concatenate(list(vars(scores["fid"]).values())).tolist() == list(range(6))


@pytest.mark.slow
def test_parallel_run_matches_serial_run(copy_street_db, monkeypatch):
    settings = EvaluateSettings(source="photos", size="64x36", frames=5, length_m=10, metrics="flicker")
    serial_db, parallel_db = (copy_street_db(name, estimated_depth=True, single_date=True) for name in "ab")
    expected = evaluate.run(serial_db, settings, workers=IN_PROCESS)
    monkeypatch.setattr(runner, "_PIXELS_PER_TASK", 1)
    monkeypatch.setattr(leakage, "_PHOTOS_PER_TASK", 3)
    assert evaluate.run(parallel_db, settings, workers=Workers(processes=2)) == expected
    serial_maps, parallel_maps = (
        {path.name: path.read_bytes() for path in db.root.glob("holdout/**/*.npz")}
        for db in (serial_db, parallel_db)
    )
    assert len(expected.sequences) == 2
    assert len(serial_maps) == 5
    assert serial_maps == parallel_maps


@pytest.mark.slow
def test_resumed_run_scores_only_remaining_cases(copy_street_db, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "_PIXELS_PER_TASK", 1)
    db = copy_street_db()
    settings = EvaluateSettings(size="64x36", frames=5, metrics="flicker")
    expected = evaluate.run(db, settings, tmp_path / "uninterrupted", IN_PROCESS)
    score_case = runner.EvaluationRunner._score_case
    scored_names = []

    def interrupt_second_case(self, case, street):
        scored_names.append(case.name)
        if len(scored_names) == 2:
            raise KeyboardInterrupt
        return score_case(self, case, street)

    monkeypatch.setattr(runner.EvaluationRunner, "_score_case", interrupt_second_case)
    directory = tmp_path / "resumed"
    with pytest.raises(KeyboardInterrupt):
        evaluate.run(db, settings, directory, IN_PROCESS)
    with pytest.raises(InputError, match="contains other files"):
        evaluate.run(db, settings.model_copy(update={"seed": 1}), directory, IN_PROCESS)
    assert evaluate.run(db, settings, directory, IN_PROCESS) == expected
    assert scored_names == ["000", "001", "001"]
    assert read_tree(directory) == read_tree(tmp_path / "uninterrupted")
    assert [path.suffix for path in (db.root / "evaluations").iterdir()] == [".json"]
