import cv2
import numpy as np
import pytest

from stages.geometry.cameras import PANORAMA_HFOV
from stages.synth import City


def compute_psnr(image, reference):
    return 10 * np.log10(255**2 / np.mean((image.astype(float) - reference) ** 2))


@pytest.mark.slow
def test_seed_determines_image(city):
    cities = city, City(city.seed, city.length_m), City(city.seed + 1, 20)
    original, same_seed, other_seed = (
        instance.render(instance.camera(10, 96, 54, 80), date=1, traffic=3).rgb for instance in cities
    )
    assert np.array_equal(original, same_seed)
    assert compute_psnr(original, other_seed) < 18


def test_road_lies_on_ground_plane(city):
    camera = city.camera(20, 128, 64, PANORAMA_HFOV, pitch=5, roll=-4)
    frame = city.render(camera)
    points = camera.compute_rays()[-10:] * frame.distance[-10:, :, None]
    assert points @ frame.ground[:3] + frame.ground[3] == pytest.approx(0, abs=0.003)
    assert np.isinf(frame.distance[0]).all()


def test_depth_reprojects_color_between_cameras(city):
    target = city.render(city.camera(32, 320, 180, 80))
    source = city.render(city.camera(29, 400, 225, 90))
    points = target.camera.unproject_distances(np.minimum(target.distance, 1e5))
    pixels, distance = source.camera.project_points(points)
    x, y = np.moveaxis(pixels - 0.5, -1, 0).astype(np.float32)
    is_visible = np.abs(cv2.remap(source.distance, x, y, cv2.INTER_NEAREST) / distance - 1) < 0.02
    assert is_visible[np.isfinite(target.distance)].mean() > 0.75
    assert (
        compute_psnr(cv2.remap(source.rgb, x, y, cv2.INTER_LINEAR)[is_visible], target.rgb[is_visible]) > 28
    )


def test_antialiasing_approximates_supersampling(city):
    high_resolution = city.render(city.camera(30, 768, 432, 80)).rgb
    reference = cv2.resize(high_resolution, (192, 108), interpolation=cv2.INTER_AREA)
    psnr = compute_psnr(city.render(city.camera(30, 192, 108, 80)).rgb, reference)
    assert psnr > 29
    assert psnr > compute_psnr(high_resolution[2::4, 2::4], reference) + 4


def test_moving_mask_equals_pixels_occluded_by_traffic(city):
    camera = city.camera(30, 256, 128, PANORAMA_HFOV)
    without_traffic = city.render(camera)
    with_traffic = city.render(camera, traffic=1)
    assert with_traffic.moving.any()
    assert not without_traffic.moving.any()
    assert np.array_equal(with_traffic.moving, with_traffic.distance != without_traffic.distance)


def test_traffic_moves_between_frames(city):
    first, second = city.film([city.camera(30, 256, 128, PANORAMA_HFOV)] * 2, fps=1, traffic=1)
    has_changed = first.distance != second.distance
    assert has_changed.any()
    assert not has_changed[~first.moving & ~second.moving].any()


def test_date_changes_parked_cars_and_lighting_but_not_buildings(city):
    camera = city.camera(30, 256, 128, PANORAMA_HFOV, up_m=2.5)
    first = city.render(camera, date=0)
    second = city.render(camera, date=1)
    assert np.array_equal(first.distance[:64], second.distance[:64])
    assert (first.distance != second.distance).mean() > 0.005
    assert compute_psnr(first.rgb[:64], second.rgb[:64]) < 25
    assert 5 < sum(city.get_lighting(date).is_overcast for date in range(24)) < 19


def test_camera_far_from_all_traffic_renders(city):
    frame = city.render(city.camera(0, 16, 8, 90, right_m=2000), traffic=1)
    assert np.isfinite(frame.distance[-1]).all()
    assert not frame.moving.any()
