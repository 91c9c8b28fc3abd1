"""The single geometric primitive that the city consists of, and a builder that positions it.

A primitive is the cube [-1, 1]^3, narrowed toward its top by `taper`, intersected with the quadric
`quadric . p^2 <= 1` and mapped into the world by an affine transform. One intersection routine therefore
handles boxes, roofs, cylinders, spheres and car bodies.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from stages.geometry.instances import CATEGORIES

Vector = Sequence[float] | np.ndarray
TileRange = tuple[int, int]  # The index of the first tile in the atlas, and the number of variants.

NO_TILES: TileRange = (0, 0)

# Coefficients of the quadric.
BOX = (0.0, 0.0, 0.0)
CYLINDER = (1.0, 1.0, 0.0)
SPHERE = (1.0, 1.0, 1.0)

PRIMITIVE_DTYPE = np.dtype(
    [
        ("to_local", "f4", (3, 4)),
        ("taper", "f4", 2),
        ("quadric", "f4", 3),
        ("leaf_size_m", "f4"),
        ("to_world", "f4", (3, 4)),
        ("half_size", "f4", 3),
        ("color", "f4", 3),
        ("pattern_tile", "i4"),
        ("pattern_period_m", "f4"),
        ("stain_strength", "f4"),
        ("gloss", "f4"),
        ("contact_shadow", "f4"),
        ("decal_tiles", "i4", (4, 2)),
        ("decal_grid", "f4", 3),
        ("seed", "i4"),
        ("is_moving", "i4"),
        ("object_id", "i4"),  # 0 for the street. It is unique among parked objects, and among moving ones.
        ("category", "i4"),  # Of the object, as an index into CATEGORIES.
    ]
)


@dataclass(frozen=True)
class Material:
    """The surface appearance of a primitive."""

    color: Vector  # RGB from 0 to 1.
    pattern_tile: int = -1  # A repeating grayscale tile, such as bricks; -1 for none.
    pattern_period_m: float = 2.0
    stain_strength: float = 0.4  # Stains differ between primitives.
    gloss: float = 0.0
    leaf_size_m: float = 0.0  # If positive, the primitive is a hollow shell of leaves of this size.


@dataclass(frozen=True)
class Decals:
    """The textures on the faces of a primitive. Each cell of a face's grid shows one random variant."""

    front: TileRange = NO_TILES  # The +x face.
    back: TileRange = NO_TILES
    sides: TileRange = NO_TILES
    top: TileRange = NO_TILES
    grid: Vector = (1, 1, 1)  # The number of cells along x, y and z.


NO_DECALS = Decals()


@dataclass(frozen=True)
class PrimitiveBuilder:
    """Collects primitives that are specified in a local coordinate frame."""

    rng: np.random.Generator
    local_to_world: np.ndarray = field(default_factory=lambda: np.eye(4))
    records: list[tuple] = field(default_factory=list)
    object_id: int = 0
    category: int = 0

    def start_object(self, category: str) -> "PrimitiveBuilder":
        """Return a builder whose primitives form a new object of `category`, one of CATEGORIES."""
        return replace(self, object_id=len(self.records) + 1, category=CATEGORIES.index(category))

    def move_to(
        self, x: float, y: float, z: float = 0.0, yaw: float = 0.0, tilt: float = 0.0
    ) -> "PrimitiveBuilder":
        """Return a builder for a child frame. It shares `rng` and `records` with this builder.

        The frame is translated, rotated by `yaw` radians about z, and tilted by `tilt` radians from z
        toward x. The ray caster requires a horizontal y axis, so a tilted frame must not be rotated again.
        """
        cos_yaw = math.cos(yaw)
        sin_yaw = math.sin(yaw)
        cos_tilt = math.cos(tilt)
        sin_tilt = math.sin(tilt)
        child_to_local = np.array(
            [
                [cos_yaw * cos_tilt, -sin_yaw, cos_yaw * sin_tilt, x],
                [sin_yaw * cos_tilt, cos_yaw, sin_yaw * sin_tilt, y],
                [-sin_tilt, 0, cos_tilt, z],
                [0, 0, 0, 1],
            ]
        )
        return replace(self, local_to_world=self.local_to_world @ child_to_local)

    def add_primitive(
        self,
        base: Vector,
        size: Vector,
        material: Material,
        decals: Decals = NO_DECALS,
        quadric: Vector = BOX,
        taper: Vector = (0.0, 0.0),
        contact_shadow: float = 0.0,
    ) -> None:
        """Add a primitive of `size` meters whose bottom face is centered on `base`.

        `contact_shadow`, from 0 to 1, is how much the primitive darkens the ground around it.
        """
        half_x, half_y, half_z = (length / 2 for length in size)
        cube_to_local = np.array(
            [[half_x, 0, 0, base[0]], [0, half_y, 0, base[1]], [0, 0, half_z, base[2] + half_z], [0, 0, 0, 1]]
        )
        # The order is that of PRIMITIVE_DTYPE.
        self.records.append(
            (
                0,  # `build_primitives` fills in to_local.
                taper,
                quadric,
                material.leaf_size_m,
                self.local_to_world[:3] @ cube_to_local,
                (half_x, half_y, half_z),
                material.color,
                material.pattern_tile,
                material.pattern_period_m,
                material.stain_strength,
                material.gloss,
                contact_shadow,
                (decals.front, decals.back, decals.sides, decals.top),
                decals.grid,
                self.rng.integers(1 << 20),
                False,
                self.object_id,
                self.category,
            )
        )

    def build_primitives(self) -> np.ndarray:
        """Return the collected primitives as an (N,) array of PRIMITIVE_DTYPE."""
        primitives = np.array(self.records, PRIMITIVE_DTYPE)
        return replace_transforms(primitives, primitives["to_world"])


def replace_transforms(primitives: np.ndarray, to_world: np.ndarray) -> np.ndarray:
    """Return a copy of `primitives` (N,) with the affine transforms `to_world` (N, 3, 4)."""
    primitives = primitives.copy()
    inverse = np.linalg.inv(to_world[:, :, :3].astype(float))
    primitives["to_world"] = to_world
    primitives["to_local"] = np.concatenate([inverse, -inverse @ to_world[:, :, 3:]], axis=2)
    return primitives


def sample_color(rng: np.random.Generator, palette: Sequence[Vector], sigma: float = 0.02) -> np.ndarray:
    """Return a random color of `palette` with a random gain and per-channel noise of deviation `sigma`."""
    color = np.array(palette[int(rng.integers(len(palette)))]) * rng.uniform(0.92, 1.06)
    return (color + rng.normal(0, sigma, 3)).clip(0.02, 0.97)
