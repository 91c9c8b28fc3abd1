"""Procedural grayscale patterns, and the library of all tiles of a city."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from scipy import fft

from stages.synth import decals
from stages.synth.primitives import TileRange
from stages.synth.texture_atlas import AtlasBuilder, TextureAtlas

# The indices of the two tiles that the shader expects in every atlas.
STAIN_TILE = 0
CLOUD_TILE = 1


@dataclass(frozen=True, eq=False)
class TileLibrary:
    """The texture atlas of a city, and the indices of its patterns and decals."""

    brick: int
    ashlar: int
    slabs: int
    shingles: int
    stucco: int
    asphalt: int
    windows: list[TileRange]  # The index modulo 4 is the WindowType.
    office_windows: list[TileRange]
    shopfronts: TileRange
    doors: TileRange
    posters: TileRange
    traffic_signs: TileRange
    awning_stripes: TileRange
    railing: TileRange
    road_markings: TileRange
    crosswalk: TileRange
    manhole: TileRange
    wheel: TileRange
    traffic_light: TileRange
    car_front: TileRange
    car_back: TileRange
    car_side: TileRange
    cabin_side: TileRange
    windshield: TileRange
    atlas: TextureAtlas


def create_atlas_builder(rng: Generator) -> AtlasBuilder:
    """Return a builder that already contains STAIN_TILE and CLOUD_TILE."""
    specks = _generate_noise(rng, 512, 0.9, min_feature_size=5)
    stains = 0.09 * _generate_noise(rng, 512, 0.8) + 0.3 * (specks - specks.clip(-1.6, 1.9)).clip(-0.8, 0.6)
    clouds = 0.17 * _generate_noise(rng, 512, 1.65, max_feature_size=130)
    builder = AtlasBuilder()
    builder.add_tiles([0.5 + stains, 0.5 + clouds])
    return builder


def generate_tile_library(rng: Generator) -> TileLibrary:
    """Draw every tile of a city. The order of the arguments determines the random draws."""
    builder = create_atlas_builder(rng)
    add_tile = builder.add_tile
    add_tiles = builder.add_tiles
    return TileLibrary(
        brick=add_tile(_generate_masonry(rng, 8, 24, block_sigma=0.05, joint_contrast=0.12)),
        ashlar=add_tile(_generate_masonry(rng, 4, 8, block_sigma=0.02, joint_contrast=-0.1)),
        slabs=add_tile(
            _generate_masonry(rng, 8, int(rng.choice([8, 12, 16])), block_sigma=0.022, joint_contrast=-0.12)
        ),
        shingles=add_tile(_generate_masonry(rng, 16, 12, block_sigma=0.05, joint_contrast=-0.18)),
        stucco=add_tile(0.5 + 0.022 * _generate_noise(rng, 256, 0.3)),
        asphalt=add_tile(_generate_asphalt(rng)),
        windows=[
            add_tiles(decals.draw_windows(rng, window_type)) for window_type in 3 * [*decals.WindowType]
        ],
        office_windows=[add_tiles(decals.draw_office_windows(rng, sill_y)) for sill_y in (0.62, 0.7, 0.85)],
        shopfronts=add_tiles(decals.draw_shopfront(rng, name) for name in rng.permutation(decals.SHOP_NAMES)),
        doors=add_tiles(decals.draw_door(rng) for _ in range(8)),
        posters=add_tiles(decals.draw_poster(rng, name) for name in rng.choice(decals.SHOP_NAMES, 8)),
        traffic_signs=add_tiles(decals.draw_traffic_sign(text) for text in ("30", "50", "P", "H")),
        awning_stripes=add_tiles([decals.draw_rectangle((0.25, 0, 0.75, 1), decals.WHITE)]),
        railing=add_tiles([decals.draw_rectangle((0.3, 0.1, 0.7, 0.92), (0.13, 0.13, 0.15))]),
        road_markings=add_tiles(decals.draw_road_markings(rng)),
        crosswalk=add_tiles([decals.draw_rectangle((0.06, 0.25, 0.94, 0.75), decals.ROAD_PAINT_COLOR)]),
        manhole=add_tiles([decals.draw_disc((0.2, 0.19, 0.18), (0.3, 0.28, 0.26))]),
        wheel=add_tiles([decals.draw_disc(decals.BLACK, (0.66, 0.67, 0.7))]),
        traffic_light=add_tiles([decals.draw_traffic_light()]),
        car_front=add_tiles([decals.draw_car_end(is_front=True)]),
        car_back=add_tiles([decals.draw_car_end(is_front=False)]),
        car_side=add_tiles([decals.draw_car_side()]),
        cabin_side=add_tiles([decals.draw_cabin_side()]),
        windshield=add_tiles(
            [decals.draw_rectangle((0.1, 0.14, 0.9, 0.95), decals.CAR_GLASS_COLOR, gloss=0.7)]
        ),
        atlas=builder.build_atlas(),
    )


def _generate_noise(
    rng: Generator, size: int, exponent: float, min_feature_size: float = 2.0, max_feature_size: float = 200.0
) -> np.ndarray:
    """Return tileable power-law noise (size, size) of unit variance. Feature sizes are in texels."""
    frequency = np.hypot(fft.fftfreq(size)[:, None], fft.rfftfreq(size)).astype(np.float32)
    low_pass = np.exp(-((frequency * min_feature_size) ** 2))
    gain = np.hypot(frequency, 1 / max_feature_size) ** -exponent * low_pass
    noise = fft.irfft2(fft.rfft2(rng.standard_normal((size, size), np.float32)) * gain)
    return (noise - noise.mean()) / noise.std()


def _generate_masonry(
    rng: Generator, column_count: int, row_count: int, block_sigma: float, joint_contrast: float
) -> np.ndarray:
    """Return a pattern of staggered blocks whose brightness varies with deviation `block_sigma`."""
    y, x = (np.mgrid[:512, :512] + 0.5) / 512
    row = (y * row_count).astype(int)
    x = x * column_count + row % 2 / 2
    blocks = rng.normal(0.5, block_sigma, (row_count, column_count))[row, x.astype(int) % column_count]
    is_joint = (x % 1 < 3 * column_count / 512) | (y * row_count % 1 < 3 * row_count / 512)
    pattern = np.where(is_joint, 0.5 + joint_contrast, blocks)
    return cv2.resize(pattern, (256, 256), interpolation=cv2.INTER_AREA)


def _generate_asphalt(rng: Generator) -> np.ndarray:
    """Return a pattern of gravel, repair patches and cracks."""
    pattern = 0.5 + 0.028 * _generate_noise(rng, 512, 0.25)
    for x, y, width, height in rng.integers((0, 0, 40, 25), (380, 440, 130, 70), (4, 4)):
        pattern[y : y + height, x : x + width] += rng.uniform(-0.04, 0.025)
    cracks = np.zeros((512, 512), np.uint8)
    for _ in range(7):
        start = rng.uniform(90, 420, 2)
        random_walk = start + np.cumsum(rng.normal(rng.normal(0, 2.5, 2), 3, (22, 2)), axis=0)
        cv2.polylines(cracks, [random_walk.astype(np.int32)], False, 255, 1, cv2.LINE_AA)
    return pattern - cracks * (0.13 / 255)
