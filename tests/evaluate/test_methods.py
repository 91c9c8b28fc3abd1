import errno
import shutil
from pathlib import Path

import numpy as np
import pytest

from stages.errors import CorruptFileError, InputError
from stages.evaluate import EvaluateSettings
from stages.evaluate.methods import create_methods
from stages.formats.video import iter_png_frames
from tests.support.large_models import release_directory  # noqa: F401 (It is a fixture.)

pytestmark = pytest.mark.slow


def get_error_message(model_name, **values):
    with pytest.raises(InputError) as error:
        create_methods(EvaluateSettings(models=[str(model_name)], device="cpu", **values), [])
    assert not isinstance(error.value, CorruptFileError)  # That error is for the files of a database.
    return str(error.value)


def test_each_ablation_adds_distinct_row(street_db, checkpoint, evaluate_quickly):
    values = {"models": [checkpoint], "sequences": 1, "frames": 9, "size": "64x32", "source": "photos"}
    *rows, _, _ = evaluate_quickly(street_db, ablations="all", **values).rows
    names = ["no-geometric", "no-semantic", "no-sink", "first-frame-sink", "first-position-sink", "k=1"]
    assert [row.name for row in rows] == [checkpoint, *(f"{checkpoint}, {name}" for name in names)]
    assert len({row.metrics["psnr"].value for row in rows}) == len(rows)
    full_row, all_references_row, *_ = evaluate_quickly(street_db, ablations="k=2", **values).rows
    assert full_row.metrics == all_references_row.metrics == rows[0].metrics


def test_ablation_with_too_many_references_is_rejected(checkpoint):
    assert "at most 2 references" in get_error_message(checkpoint, ablations="k=3")


def test_unknown_model_is_rejected():
    assert "No model 'nowhere'" in get_error_message("nowhere")


def test_other_file_is_reported_as_invalid_checkpoint(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("not a checkpoint")
    assert get_error_message(path) == f"{path} is corrupt, or is not a swm checkpoint."


def test_non_utf8_checkpoint_name_is_not_reported_as_corrupt(checkpoint, tmp_path):
    path = shutil.copy(checkpoint, tmp_path / "caf\udce9.safetensors")
    assert get_error_message(path).endswith("its path is not UTF-8. Rename it.")


def test_denied_permission_is_not_reported_as_corrupt(checkpoint, monkeypatch):
    open_path = Path.open

    def deny_checkpoint(path, *args, **kwargs):
        if str(path) == checkpoint:  # chmod would not deny root.
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_path(path, *args, **kwargs)

    monkeypatch.setattr(Path, "open", deny_checkpoint)
    assert get_error_message(checkpoint) == f"Cannot read the checkpoint {checkpoint}: Permission denied."


def test_saved_true_frames_pass_guardrail(street_db, release_directory, evaluate_quickly, tmp_path):  # noqa: F811
    model = str(release_directory / "short.toml")
    evaluate_quickly(street_db, tmp_path, models=[model], sequences=1, frames=2, size="48x32")
    model_images, warp_images = (
        np.array(list(iter_png_frames(sorted(tmp_path.glob(f"{index}-*/*.png"))))) for index in (0, 1)
    )
    # The fake guardrail sets the first pixel of each image. The true image is the left half.
    assert model_images[:, 0, [0, 48]].tolist() == [[[1, 2, 3]] * 2] * 2
    assert warp_images[0, 0, 0].tolist() != [1, 2, 3]
    assert np.array_equal(model_images[:, 1:, :48], warp_images[:, 1:, :48])
