"""The backward warp, compared with slow reference implementations."""

import cv2
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from stages.geometry.warp.texture_sampling import build_texture, composite_texture
from tests.support.raytraced_street import make_camera, make_panorama_camera

NO_SKY = np.zeros((2, 2), np.uint8)


def sample_texture(texture, source, target, inverse_depth, alpha=None):
    canvas = np.zeros((target.height, target.width), np.uint32)
    alpha = np.full(inverse_depth.shape, 255, np.uint8) if alpha is None else alpha
    composite_texture(canvas, texture, source, target, inverse_depth, alpha, np.zeros(3, np.float32))
    return canvas


@pytest.mark.parametrize(
    "source", [make_camera(size=(160, 120), hfov=110), make_panorama_camera(size=(400, 200), heading=170)]
)
def test_sampling_matches_projection_and_bilinear_interpolation(source):
    rng = np.random.default_rng(0)
    rgb = rng.integers(0, 256, (source.height, source.width, 3), np.uint8)
    target = make_camera(0.4, 1, heading=5, roll=8, size=(150, 90), hfov=60)
    distance = rng.uniform(5, 30, (90, 150))
    pixels, _ = source.project_points(target.unproject_distances(distance))
    x, y = np.moveaxis(pixels - 0.5, -1, 0)
    expected = map_coordinates(rgb[..., 1].astype(float), [y, x], order=1, mode="grid-wrap")

    texture = build_texture(rgb, NO_SKY, source.is_panorama)
    inverse_depth = (1 / (distance * target.compute_rays()[..., 2])).astype(np.float32)
    green = sample_texture(texture, source, target, inverse_depth) >> 8 & 255
    assert np.abs(green - expected).max() < 3


def test_minified_photo_is_averaged_without_aliasing():
    stripes = np.zeros((720, 1280, 3), np.uint8)
    stripes[:, ::2] = 200
    texture = build_texture(stripes, NO_SKY, wraps=False)
    source = make_camera(size=(1280, 720))
    target = make_camera(size=(224, 126))
    red = sample_texture(texture, source, target, np.zeros((126, 224), np.float32)) & 255
    assert np.abs(red.astype(int) - 100).max() <= 1


@pytest.mark.parametrize("size", [(600, 338), (601, 97), (14, 9)])
def test_coarse_grid_matches_upsampled_grid(size):
    rng = np.random.default_rng(0)
    source = make_camera(size=(160, 120))
    target = make_camera(0.3, 1, size=size)
    texture = build_texture(rng.integers(0, 256, (120, 160, 3), np.uint8), NO_SKY, wraps=False)
    inverse_depth = rng.uniform(0.05, 0.1, (7, 11)).astype(np.float32)
    alpha = rng.integers(0, 256, (7, 11), np.uint8) * (rng.random((7, 11)) < 0.2)
    opaque = sample_texture(texture, source, target, cv2.resize(inverse_depth, size)) & 255
    expected = opaque * cv2.resize(alpha / 255, size)
    assert np.abs((sample_texture(texture, source, target, inverse_depth, alpha) & 255) - expected).max() < 3


def test_mip_levels_follow_scale_of_each_pixel():
    source = make_camera(y=8, size=(640, 640), hfov=150)
    target = make_camera(size=(700, 8), hfov=20)
    texture = build_texture(np.zeros((640, 640, 3), np.uint8), NO_SKY, wraps=False)
    for level, start in enumerate(texture.levels[:, 0]):
        texture.texels[start:] = 30 * level * (1 + 2**32)
    # The surface recedes from the source, approaches it again, and then has a discontinuity.
    row = np.append(np.geomspace(0.002, 2, 300), [*np.geomspace(2, 0.01, 300), *[1] * 100])
    source_depth = np.tile(row, (8, 1))
    scale = (8 + source_depth) / source_depth * source.focal / target.focal
    fades = [np.clip((scale / 2**level - 1.5) / 0.4, 0, 1) for level in range(len(texture.levels) - 1)]
    red = sample_texture(texture, source, target, (1 / (8 + source_depth)).astype(np.float32)) & 255
    assert {0, 180} <= set(red.ravel().tolist())
    assert np.abs(red - 30 * np.sum(fades, axis=0)).max() < 2


def test_minified_detail_keeps_contrast_at_any_subpixel_offset():
    source = make_camera(size=(256, 16), hfov=20)
    wave = 128 + 100 * np.sin(np.arange(256) * 2 * np.pi / 7)
    texture = build_texture(np.tile(wave[:, None], (16, 1, 3)).astype(np.uint8), NO_SKY, wraps=False)
    contrasts = []
    for offset_px in np.linspace(0, 2, 9):
        target = make_camera(size=(128, 8), hfov=20, heading=np.degrees(offset_px / source.focal))
        red = sample_texture(texture, source, target, np.zeros((8, 128), np.float32)) & 255
        contrasts.append(red[4, 50:78].std() / wave.std())
    assert min(contrasts) > 0.72
    assert np.ptp(contrasts) < 0.1
