import json

import pytest

from stages import evaluate
from stages.errors import InputError
from stages.evaluate import EvaluateSettings
from stages.evaluate.output import open_output_directory


def test_user_file_with_marker_prefix_is_not_deleted(tmp_path):
    user_file = tmp_path / ".unfinished-notes"
    user_file.write_text("user data")
    with (
        pytest.raises(InputError, match="contains other files"),
        open_output_directory(tmp_path, "0" * 20, "--save"),
    ):
        pass
    assert user_file.read_text() == "user data"


@pytest.mark.slow
def test_non_empty_directory_is_rejected(street_db, evaluate_quickly, tmp_path):
    (tmp_path / "000.png").write_text("user data")
    with pytest.raises(InputError, match="empty directory for --export"):
        evaluate.export(street_db, EvaluateSettings(), tmp_path)
    with pytest.raises(InputError, match="empty directory for --save"):
        evaluate_quickly(street_db, tmp_path)


@pytest.mark.slow
def test_export_lists_excluded_photos(street_db, quick_values, tmp_path):
    evaluate.export(street_db, EvaluateSettings(source="photos", sequences=1, **quick_values), tmp_path)
    excluded_names = json.loads((tmp_path / "000.json").read_text())["barred"]
    sequence = excluded_names[0][:5]
    assert excluded_names == [photo.name for photo in street_db.photos.list_rows(sequence=sequence)]
