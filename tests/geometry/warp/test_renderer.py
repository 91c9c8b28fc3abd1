import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest

from stages.errors import InputError
from stages.geometry.warp import Renderer
from tests.support.raytraced_street import (
    PARKED_CAR,
    SKY_COLOR,
    compute_psnr,
    make_camera,
    make_panorama_camera,
    render_view,
    trace_scene,
)

PASSING_CAR = ((-1, 11, 0), (1, 15, 1.6))
PARKED_CAR_INDEX = 4
PASSING_CAR_INDEX = 5


@pytest.fixture(scope="module")
def renderer():
    return Renderer()


@pytest.fixture(scope="module")
def panoramas():
    return [
        render_view(make_panorama_camera(0, y, heading=25 * y, roll=y / 3)) for y in (-14, -7, 0, 7, 14, 21)
    ]


@pytest.fixture(scope="module")
def pinholes():
    return [render_view(make_camera(0, y, size=(480, 300))) for y in range(-15, 20, 5)]


def replace_depth(view, **fields):
    return replace(view, depth=replace(view.depth, **fields))


@pytest.mark.slow
def test_source_pose_reproduces_photo(renderer, pinholes):
    frame = renderer.render(pinholes[3].camera, pinholes)
    assert compute_psnr(frame.rgb, pinholes[3].rgb) > 40
    assert frame.seen.min() == 1


@pytest.mark.parametrize(
    "target",
    [
        make_camera(0, 3.5),
        make_camera(-5, 3, 1.6),
        make_camera(0, 3, heading=-90),
        make_camera(1, 3, heading=180),
        make_camera(0, 3, 5, pitch=-20),
        make_camera(0, 2, pitch=-90),
    ],
    ids=["between photos", "sidewalk", "sideways", "backward", "five meters up", "downward"],
)
def test_novel_view_matches_ground_truth(renderer, panoramas, target):
    frame = renderer.render(target, panoramas)
    rgb, distance, _ = trace_scene(target)
    assert compute_psnr(frame.rgb, rgb) > 29
    assert np.isclose(frame.distance, distance, rtol=0.03).mean() > 0.95
    assert np.allclose(frame.ground, [*target.rotation[2], target.position[2]], atol=1e-5)


def test_novel_view_from_pinhole_photos_matches_ground_truth(renderer, pinholes):
    target = make_camera(0.5, 2.5, heading=4)
    assert compute_psnr(renderer.render(target, pinholes).rgb, trace_scene(target)[0]) > 30


def test_single_source_uses_only_nearest_photo(panoramas):
    target = make_camera(0, 5)
    frame = Renderer(sources=1).render(target, panoramas)
    assert np.array_equal(frame.rgb, Renderer().render(target, [panoramas[3]]).rgb)
    assert compute_psnr(frame.rgb, trace_scene(target)[0]) > 27


def test_magnified_wall_has_no_cracks(panoramas):
    assert Renderer(sources=1).render(make_camera(-5, 2, heading=-80), panoramas).seen.min() == 1


def test_source_and_exposure_changes_cause_no_popping(renderer):
    gains = [1, 0.75, 1.15, 0.7, 1.1, 0.8, 1]
    views = [
        render_view(make_camera(0, 5 * i - 15, size=(400, 240)), gain=gain) for i, gain in enumerate(gains)
    ]
    path = [make_camera(0.2, y, size=(160, 90), hfov=70) for y in np.arange(-6, 6, 0.3)]
    frames = np.array([renderer.render(target, views).rgb for target in path], float)
    changes = np.abs(np.diff(frames, axis=0)).mean(axis=(1, 2, 3))
    assert (changes[1:-1] / (changes[:-2] + changes[2:]) * 2).max() < 1.3


def test_depth_errors_cause_no_popping_when_nearest_photo_changes(renderer, panoramas):
    views = [
        replace_depth(view, distance=view.depth.distance * scale)
        for view, scale in zip(panoramas, [0.9, 1.1] * 3, strict=True)
    ]
    path = [make_camera(0.2, y, size=(160, 90)) for y in 3.5 + np.linspace(-0.07, 0.07, 8)]

    def measure_popping(renderer):
        frames = [renderer.render(target, views) for target in path]
        for values in [frame.rgb for frame in frames], [1 / frame.distance for frame in frames]:
            changes = np.abs(np.diff(np.array(values, float).reshape(8, -1), axis=0)).mean(axis=1)
            yield changes[3] / np.delete(changes, 3).mean()

    assert min(measure_popping(Renderer(sources=1))) > 3
    assert max(measure_popping(renderer)) < 1.3


def test_silhouettes_against_sky_move_with_buildings(renderer):
    view = render_view(make_camera(size=(832, 480)))
    target = make_camera(0.5, 4, 2.5, size=(416, 240), hfov=70)
    eroded_buildings = cv2.dilate(view.depth.distance, np.ones((3, 3), np.uint8))
    frame = renderer.render(target, [replace_depth(view, distance=eroded_buildings)])
    is_sky = cv2.erode((trace_scene(target)[2] < 0).view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    assert np.abs(frame.rgb[is_sky] - np.array(SKY_COLOR)).max() < 50
    assert np.isinf(frame.distance[is_sky]).mean() > 0.99


def test_darker_photo_leaves_no_seam(renderer):
    views = [render_view(make_camera(0, -4), gain=0.6), render_view(make_camera(0, 2))]
    target = make_camera(0, 0)
    rgb, _, box_indices = trace_scene(target)
    ratio = renderer.render(target, views).rgb.sum(axis=-1) / rgb.sum(axis=-1)
    low, high = np.percentile(ratio[box_indices >= 0], [3, 97])
    assert high / low < 1.12


@pytest.mark.parametrize("has_car_depth", [True, False])
def test_passing_car_leaves_no_ghost(renderer, panoramas, has_car_depth):
    boxes = PARKED_CAR, PASSING_CAR
    view_with_car = render_view(panoramas[2].camera, boxes)
    if not has_car_depth:
        confidence = (trace_scene(view_with_car.camera, boxes)[2] != PASSING_CAR_INDEX).astype(np.float32)
        view_with_car = replace(view_with_car, depth=replace(panoramas[2].depth, confidence=confidence))
    target = make_camera(0, 2)
    is_car = trace_scene(target, boxes)[2] == PASSING_CAR_INDEX
    expected = trace_scene(target)[0].astype(int)
    views = [*panoramas[:2], view_with_car, *panoramas[3:]]
    assert np.abs(Renderer(sources=1).render(target, views).rgb - expected)[is_car].mean() > 35
    assert np.abs(renderer.render(target, views).rgb - expected)[is_car].mean() < 6


def test_near_object_outside_one_photo_still_occludes_street(renderer):
    views = [render_view(make_camera(0, 2, hfov=100)), render_view(make_camera(0, 8.5, hfov=40))]
    target = make_camera(0, 7, hfov=130)
    rgb, _, box_indices = trace_scene(target)
    errors = np.abs(renderer.render(target, views).rgb - rgb.astype(int))
    assert errors[box_indices == PARKED_CAR_INDEX].mean() < 12


def test_sharper_photo_has_higher_weight(renderer):
    sharp = render_view(make_camera(-1, 0, size=(640, 360)))
    coarse = render_view(make_camera(1, 0, size=(64, 36)))
    target = make_camera(0, 4)
    expected = trace_scene(target)[0]
    blended_psnr = compute_psnr(renderer.render(target, [coarse, sharp]).rgb, expected)
    assert blended_psnr > compute_psnr(renderer.render(target, [coarse]).rgb, expected) + 6


def test_miscalibrated_side_camera_does_not_blur_aligned_camera(renderer):
    aligned = render_view(make_camera(size=(320, 180)))
    side = render_view(make_camera(heading=30, size=(320, 180)))
    miscalibrated = replace(side, camera=make_camera(heading=31, size=(320, 180)))
    target = make_camera(0, 2)
    expected = renderer.render(target, [aligned]).rgb[:, 200:].astype(int)
    side_error, blend_error = (
        np.abs(renderer.render(target, views).rgb[:, 200:] - expected).mean()
        for views in ([miscalibrated], [aligned, miscalibrated])
    )
    assert blend_error < 0.2 * side_error


@pytest.mark.slow
def test_masked_nadir_is_filled_from_neighbors(renderer):
    valid_mask = np.ones((512, 1024), bool)
    valid_mask[360:] = False
    views = [render_view(make_panorama_camera(0, y), usable=valid_mask) for y in (-7, 0, 7)]
    target = make_camera(0, 0, pitch=-60)
    rgb, distance, _ = trace_scene(target)
    assert compute_psnr(renderer.render(target, views).rgb, rgb) > 30
    single_view_frame = renderer.render(target, views[1:2])
    assert single_view_frame.seen.mean() < 0.3
    assert single_view_frame.rgb[..., 2].max() < 160, "the magenta of the masked pixels is visible"
    assert np.allclose(single_view_frame.distance, distance, rtol=0.05)


def test_holes_are_inpainted_with_road_below_and_sky_above(renderer):
    frame = renderer.render(make_camera(hfov=110, size=(240, 240)), [render_view(make_camera(hfov=60))])
    assert frame.seen[[5, -5], 120].max() == 0
    assert np.abs(frame.rgb[5, 120] - np.array(SKY_COLOR)).max() < 20
    assert np.abs(frame.rgb[-5, 120] - np.array([90, 90, 90])).max() < 25
    assert frame.distance[5, 120] > 300


def test_narrow_border_hole_is_reflected_and_marked_unobserved(renderer):
    view = render_view(make_camera())
    frame = renderer.render(make_camera(size=(360, 180), hfov=86.7), [view])
    assert np.abs(frame.rgb[:, 340:358] - view.rgb[:, :-19:-1].astype(int)).mean() < 5
    assert frame.seen[:, 341:].max() == 0
    assert frame.seen[:, 26:334].min() == 1


def test_unobserved_view_is_fully_inpainted(renderer):
    frame = renderer.render(make_camera(0, -5, heading=180), [render_view(make_camera())])
    assert frame.seen.max() == 0
    assert frame.distance.min() > 0
    assert frame.rgb.min() > 30


def test_ground_plane_is_continuous_between_photos(renderer, pinholes):
    views = [
        replace_depth(view, ground=view.depth.ground + np.array([0, 0, 0, 0.2 * (i % 2)]))
        for i, view in enumerate(pinholes)
    ]
    path = [make_camera(0, y, size=(32, 18)) for y in np.arange(-5, 5, 0.25)]
    heights = [renderer.render(target, views).ground[3] for target in path]
    assert np.ptp(heights) > 0.15
    assert np.abs(np.diff(heights)).max() < 0.035


@pytest.mark.parametrize("size", [(2, 2), (6, 250), (250, 6), (834, 482), (1920, 1080)])
def test_any_even_size_is_rendered(renderer, panoramas, size):
    target = make_camera(0, 3, size=size, hfov=80 if size[0] >= size[1] else 2)
    frame = renderer.render(target, panoramas)
    assert frame.rgb.shape == (size[1], size[0], 3)
    assert frame.distance.shape == frame.seen.shape
    assert frame.distance.dtype == frame.seen.dtype == np.float32
    assert frame.distance.min() > 0
    if min(size) > 100:
        assert compute_psnr(cv2.resize(frame.rgb, (320, 180)), trace_scene(target.resize(320, 180))[0]) > 24


def test_frame_is_independent_of_history_threads_and_view_order(renderer, panoramas):
    path = [make_camera(0.3, y + 0.1, size=(96, 54)) for y in range(8)]
    expected = [renderer.render(target, panoramas).rgb for target in path]
    new_renderer = Renderer()
    with ThreadPoolExecutor(3) as pool:
        frames = list(pool.map(lambda target: new_renderer.render(target, panoramas[::-1]).rgb, path[::-1]))
    assert np.array_equal(frames[::-1], expected)


def test_renderer_keeps_no_reference_to_views(renderer):
    view = render_view(make_camera(size=(64, 36)))
    renderer.render(make_camera(), [view])
    reference = weakref.ref(view)
    del view
    gc.collect()
    assert reference() is None


def test_invalid_input_is_rejected(renderer, pinholes):
    with pytest.raises(InputError, match="no photo"):
        renderer.render(make_camera(), [])
    with pytest.raises(InputError, match="pinhole"):
        renderer.render(make_panorama_camera(), pinholes)
    with pytest.raises(InputError, match="at least 1"):
        Renderer(sources=0)


@pytest.mark.slow
def test_rendering_does_not_import_torch():
    code = "import sys, stages.geometry.warp, stages.geometry.panorama; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
