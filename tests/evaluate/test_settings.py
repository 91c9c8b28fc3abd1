import pytest

from stages.errors import InputError
from stages.evaluate import EvaluateSettings
from stages.utils.hashing import compute_fingerprint


def test_defaults_match_paper():
    settings = EvaluateSettings()
    assert (settings.sequences, settings.frames, settings.length_m) == (30, 365, 100)


def test_record_id_matches_version_0_2():
    assert compute_fingerprint(EvaluateSettings()) == "d091bd34597af73e4f40"
    assert compute_fingerprint(EvaluateSettings(use_sam3=True)) != "d091bd34597af73e4f40"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, 365),
        ({"length_m": 50}, 182),
        ({"length_m": 25, "fps": 3}, 11),
        ({"length_m": 5, "fps": 0.1}, 2),
        ({"length_m": 400}, 365),
        ({"length_m": 25, "fps": 3, "frames": 365}, 365),
    ],
)
def test_default_frame_count_follows_length_and_fps(values, expected):
    assert EvaluateSettings.load(**{"frames": None} | values).path_frame_count == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ablations": "k=0", "models": ["mini"]}, "choose all"),
        ({"ablations": "all", "models": ["warp"]}, "requires a network"),
        ({"metrics": "beauty"}, "beauty"),
        ({"holdout": 1}, "holdout"),
        ({"size": "16x16"}, "at least 32"),
    ],
)
def test_invalid_values_are_rejected(values, message):
    with pytest.raises(InputError, match=message):
        EvaluateSettings.load(**values)
