import numpy as np
import pytest

from stages.geometry.cameras import PANORAMA_HFOV, Camera, compute_rotation
from stages.synth.decal_canvas import DecalCanvas
from stages.synth.lighting import sample_lighting
from stages.synth.materials import create_atlas_builder
from stages.synth.primitives import SPHERE, Decals, Material, PrimitiveBuilder
from stages.synth.rendering import render_frame

GRAY = Material((0.5, 0.5, 0.5), stain_strength=0.0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def builder():
    return PrimitiveBuilder(np.random.default_rng(0))


def test_shadow_points_away_from_sun(rng, builder):
    builder.add_primitive((0, 0, -1), (100, 100, 1), GRAY)
    builder.add_primitive((0, 0, 0), (1, 1, 4), GRAY)
    # The shadow ends 5.83 m to the west.
    lighting = sample_lighting(rng, overcast_probability=0.0)._replace(sun_direction=(0.8, 0.0, 0.6))
    camera = Camera(compute_rotation(0, -90), np.array([0, 0, 30.0]), 128, 64, 40)
    rgb = render_frame(
        builder.build_primitives(), create_atlas_builder(rng).build_atlas(), lighting, camera
    ).rgb
    x, y = camera.project_points(np.array([(-5.5, 0, 0), (-6.2, 0, 0), (3, 0, 0)]))[0].astype(int).T
    in_shadow, beyond_shadow, sunward = rgb[y, x, 0]
    assert in_shadow < 0.75 * beyond_shadow
    assert beyond_shadow == pytest.approx(sunward, abs=2)


@pytest.mark.parametrize("heading", [0, 90, 180, 270])
def test_decals_are_not_mirrored_on_any_face(rng, builder, heading):
    canvas = DecalCanvas(64)
    canvas.fill_box((0, 0, 0.5, 0.5), (1, 0, 0))
    atlas_builder = create_atlas_builder(rng)
    tile_range = atlas_builder.add_tiles([canvas.texels])
    builder.add_primitive(
        (0, 0, 0), (2, 2, 2), GRAY, Decals(front=tile_range, back=tile_range, sides=tile_range)
    )
    rotation = compute_rotation(heading)
    camera = Camera(rotation, np.array([0, 0, 1]) - 2 * rotation[:, 2], 6, 6, 90)
    lighting = sample_lighting(rng, overcast_probability=1.0)
    rgb = render_frame(builder.build_primitives(), atlas_builder.build_atlas(), lighting, camera).rgb
    assert (rgb[1::3, 1::3, 1] < 30).tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize("hfov", [75, PANORAMA_HFOV])
def test_distances_follow_camera_conventions(rng, builder, hfov):
    builder.add_primitive((2, 6, -2), (6, 6, 6), GRAY, quadric=SPHERE)
    camera = Camera(compute_rotation(25, 8, 15), np.array([1, -2, 0.5]), 96, 48, hfov)
    atlas = create_atlas_builder(rng).build_atlas()
    frame = render_frame(builder.build_primitives(), atlas, sample_lighting(rng, 0.0), camera)
    sphere_mask = np.isfinite(frame.distance)
    points = camera.unproject_distances(np.where(sphere_mask, frame.distance, 0))[sphere_mask]
    assert sphere_mask.sum() > 50
    assert np.linalg.norm(points - (2, 6, 1), axis=1) == pytest.approx(3, abs=1e-3)
