import cv2
import numpy as np
import pytest

from stages.anonymization import mask_nadir
from stages.stereo import StereoSettings, estimate
from stages.stereo.inputs import compute_ego_mask
from stages.store.erasure import erase_pixels
from stages.store.images import load_photo, save_mask, save_photo

SMALL_SETTINGS = StereoSettings(photo_pixels=20_000, panorama_pixels=256 * 128, neighbours=1)


def draw_vehicle(width, height, top_fraction):
    """Return the texture and the mask of a vehicle with a mast, below `top_fraction` of the height."""
    mask = np.zeros((height, width), np.uint8)
    boundary = height * (top_fraction + 0.04 * np.cos(np.arange(width) * 4 * np.pi / width))
    mask[np.arange(height)[:, None] > boundary] = 1
    mask[int(height * (top_fraction - 0.1)) :, int(0.3 * width) : int(0.36 * width)] = 1
    noise = np.random.default_rng(0).integers(0, 255, (12, 24, 3), np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_NEAREST), mask


@pytest.mark.slow
@pytest.mark.parametrize(
    ("intrinsics", "top_fraction"), [((640, 320, 360), 0.75), ((320, 200, 80), 0.85)], ids=["roof", "hood"]
)
def test_ego_vehicle_is_masked_unless_user_mask_overrides(render_drive, intrinsics, top_fraction):
    texture, vehicle_mask = draw_vehicle(*intrinsics[:2], top_fraction)
    drive = render_drive(
        [10, 16, 22, 28], *intrinsics, lambda rgb: np.where(vehicle_mask[..., None], texture, rgb)
    )
    save_mask(drive.db, drive.ids[0], np.ones((4, 8), bool))
    save_mask(drive.db, drive.ids[2], np.arange(32).reshape(4, 8) >= 8, is_user_mask=False)
    (_, overridden), (_, automatic), (_, padded) = estimate(drive.db, drive.ids[:3], SMALL_SETTINGS)
    is_vehicle = cv2.resize(vehicle_mask, automatic.usable.shape[::-1]).view(bool)
    assert automatic.usable[is_vehicle].mean() < 0.01
    assert automatic.usable[~is_vehicle].mean() > 0.9
    assert overridden.usable.all()
    assert padded.usable[is_vehicle].mean() < 0.01 and not padded.usable[0].any()


@pytest.mark.slow
def test_ego_vehicle_is_detected_directly_above_erased_nadir(render_drive):
    drive = render_drive([10, 16, 22, 28], 640, 320, 360)
    valid_mask = mask_nadir(np.ones((320, 640), bool))
    for photo_id in drive.ids:
        rgb = load_photo(drive.db, photo_id)
        rgb[246:] = 150, 190, 60  # A logo band that starts two rows above the nadir.
        save_photo(drive.db, photo_id, erase_pixels(rgb, valid_mask))
        save_mask(drive.db, photo_id, valid_mask, is_user_mask=False)
    ego_mask = compute_ego_mask(drive.db, drive.ids)
    assert ego_mask[246:].all() and not ego_mask[:220].any()
