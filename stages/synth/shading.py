"""The shader, which computes the color of a ray, and the kernel that renders the pixels of an image."""

import math
from typing import Any, NamedTuple

import numpy as np

from stages.synth.culling import CullingGrid
from stages.synth.lighting import Lighting
from stages.synth.materials import CLOUD_TILE, STAIN_TILE
from stages.synth.raycast import (
    NO_HIT,
    QUADRIC_FACE,
    compute_sky_visibility,
    find_leaf,
    find_nearest_hit,
    hash_integers,
    is_in_shadow,
)
from stages.synth.texture_atlas import TextureAtlas, compute_taps, sample_channel
from stages.synth.vector_math import Vec3, add_scaled, apply_affine, compute_dot, mix_vectors, scale_vector
from stages.utils.jit import jit_inline, jit_kernel


class ShadingScene(NamedTuple):
    """Everything that the shader reads, for one camera position."""

    primitives: np.ndarray
    atlas: TextureAtlas
    lighting: Lighting
    camera_center: Vec3
    camera_grid: CullingGrid
    shadow_grid: CullingGrid
    contact_grid: CullingGrid


class RayCamera(NamedTuple):
    """A camera in the form that the kernel reads."""

    camera_to_world: np.ndarray  # (3, 4)
    is_panorama: bool
    column_step: float  # Radians per pixel at the image center.
    row_step: float


class FrameBuffers(NamedTuple):
    """The outputs of the kernel."""

    rgb: np.ndarray  # (H, W, 3) uint8
    distance: np.ndarray  # (H, W) float32 meters along the ray
    primitive_index: np.ndarray  # (H, W) int32; -1 is sky
    region_id: np.ndarray  # (H, W) int32; equal for pixels with no geometric or shadow edge between them


@jit_inline
def _apply_smoothstep(value: float) -> float:
    value = min(max(value, 0.0), 1.0)
    return value * value * (3 - 2 * value)


@jit_inline
def _sample_pattern(
    atlas: TextureAtlas, tile: int, u: float, v: float, du: float, dv: float, period: float
) -> float:
    """Sample a grayscale tile that repeats every `period`. The result is from -1 to 1."""
    scale = 1 / period
    taps = compute_taps(atlas, tile, u * scale, v * scale, du * scale, dv * scale)
    return 2 * sample_channel(atlas, taps, 0) - 1


@jit_inline
def _shade_clear_sky(lighting: Lighting, sin_elevation: float) -> Vec3:
    return mix_vectors(lighting.zenith_color, lighting.horizon_color, (1 - max(sin_elevation, 0.0)) ** 3)


@jit_kernel
def _shade_sky(atlas: TextureAtlas, lighting: Lighting, direction: Vec3, pixel_angle: float) -> Vec3:
    """Clouds lie on a flattened dome, and are shaded by the gradient of their density toward the sun."""
    sun = lighting.sun_direction
    sin_elevation = max(direction[2], 0.0)
    dome_distance = 1 / (sin_elevation + 0.22)
    u = direction[0] * dome_distance + lighting.cloud_offset
    v = direction[1] * dome_distance + 3 * lighting.cloud_offset
    footprint = pixel_angle * dome_distance * dome_distance
    density = _sample_pattern(atlas, CLOUD_TILE, u, v, footprint, footprint, 7.0)
    sunward_density = _sample_pattern(
        atlas, CLOUD_TILE, u + 0.08 * sun[0], v + 0.08 * sun[1], 0.04, 0.04, 7.0
    )
    detail = _sample_pattern(atlas, CLOUD_TILE, v, u, footprint, footprint, 0.9)
    thickness = density + 0.09 * detail + lighting.cloud_cover - 0.5
    brightness = 0.97 - 0.21 * _apply_smoothstep(thickness * 1.3) + 0.25 * (density - sunward_density)
    cloud_color = scale_vector(lighting.cloud_color, min(max(brightness, 0.6), 1.03))
    cloud_color = mix_vectors(cloud_color, lighting.horizon_color, (1 - sin_elevation) ** 8)
    clear_color = _shade_clear_sky(lighting, sin_elevation)
    cloud_opacity = _apply_smoothstep(thickness * 4.5) * _apply_smoothstep(sin_elevation * 9)
    color = mix_vectors(clear_color, cloud_color, cloud_opacity)
    cos_sun = max(compute_dot(direction, sun), 0.0)
    glow = (0.22 * cos_sun**12 + 0.5 * cos_sun**300 + 2 * cos_sun**4000) * min(lighting.sun_color[0], 1.0)
    return mix_vectors(color, (1.15, 1.1, 1.0), min(glow, 1.0))


@jit_inline
def _compute_normal(primitive: Any, local_point: Vec3, face: int) -> tuple[Vec3, int]:
    """Return the unit world normal, and the planar face whose texture applies."""
    sign = 1.0 - 2 * (face & 1)
    quadric = primitive.quadric
    quadric_normal = quadric[0] * local_point[0], quadric[1] * local_point[1], quadric[2] * local_point[2]
    if face < 2:
        normal = sign, 0.0, primitive.taper[0] * 0.5
    elif face < 4:
        normal = 0.0, sign, primitive.taper[1] * 0.5
    elif face < QUADRIC_FACE:
        normal = 0.0, 0.0, sign
    else:
        normal = quadric_normal
        x = abs(local_point[0])
        y = abs(local_point[1])
        z = abs(local_point[2]) if quadric[2] > 0 else 0.0
        major_axis = 0 if x > max(y, z) else 1 if y > z else 2
        face = 2 * major_axis + (local_point[major_axis] < 0)
    if primitive.gloss > 0:  # Flat car panels are shaded as if they were curved.
        normal = add_scaled(normal, quadric_normal, 0.8)
    to_local = primitive.to_local
    world_normal = (
        to_local[0, 0] * normal[0] + to_local[1, 0] * normal[1] + to_local[2, 0] * normal[2],
        to_local[0, 1] * normal[0] + to_local[1, 1] * normal[1] + to_local[2, 1] * normal[2],
        to_local[0, 2] * normal[0] + to_local[1, 2] * normal[1] + to_local[2, 2] * normal[2],
    )
    return scale_vector(world_normal, 1 / math.sqrt(compute_dot(world_normal, world_normal))), face


@jit_inline
def _sample_material(
    atlas: TextureAtlas,
    primitive: Any,
    local_point: Vec3,
    direction: Vec3,
    face: int,
    footprint_m: float,
    cos_incidence: float,
) -> tuple[Vec3, float]:
    """Return the albedo and the gloss, filtered over a pixel that is `footprint_m` wide at the surface."""
    u_axis, v_axis = (1, 2) if face < 2 else (0, 2) if face < 4 else (0, 1)
    local_direction = apply_affine(primitive.to_local, direction, 0.0)
    half_width = primitive.half_size[u_axis]
    half_height = primitive.half_size[v_axis]
    x = (1 - local_point[u_axis] if face in (1, 2) else 1 + local_point[u_axis]) / 2
    y = (1 - local_point[v_axis]) / 2
    du = footprint_m * math.sqrt(1 + (local_direction[u_axis] * half_width / cos_incidence) ** 2)
    dv = footprint_m * math.sqrt(1 + (local_direction[v_axis] * half_height / cos_incidence) ** 2)
    u = 2 * half_width * x + (primitive.seed & 1023)
    v = 2 * half_height * y + (primitive.seed >> 10)
    stain = _sample_pattern(atlas, STAIN_TILE, u, v, du, dv, 9.7)
    stain += 0.7 * _sample_pattern(atlas, STAIN_TILE, v, u, dv, du, 53.0)
    gain = 1.0
    if primitive.pattern_tile >= 0:
        gain += _sample_pattern(atlas, primitive.pattern_tile, u, v, du, dv, primitive.pattern_period_m)
    albedo = primitive.color[0] * gain, primitive.color[1] * gain, primitive.color[2] * gain
    gloss = np.float64(primitive.gloss)
    decal_index = face if face < 2 else face // 2 + 1
    if primitive.decal_tiles[decal_index, 1] > 0:
        x *= primitive.decal_grid[u_axis]
        y *= primitive.decal_grid[v_axis]
        variant = hash_integers(int(x), int(y), primitive.seed + face) % primitive.decal_tiles[decal_index, 1]
        dx = du * primitive.decal_grid[u_axis] / (2 * half_width)
        dy = dv * primitive.decal_grid[v_axis] / (2 * half_height)
        taps = compute_taps(atlas, primitive.decal_tiles[decal_index, 0] + variant, x, y, dx, dy)
        decal = sample_channel(atlas, taps, 0), sample_channel(atlas, taps, 1), sample_channel(atlas, taps, 2)
        transparency = sample_channel(atlas, taps, 3)
        albedo = add_scaled(decal, albedo, transparency)
        gloss = gloss * transparency + sample_channel(atlas, taps, 4)
    return scale_vector(albedo, 1 + 0.3 * primitive.stain_strength * stain), gloss


@jit_inline
def _sample_leaf_albedo(primitive: Any, point: Vec3, face: int, footprint_m: float) -> Vec3:
    """Each leaf has a random brightness, whose contrast fades as leaves become smaller than a pixel."""
    variation = (find_leaf(point, primitive.leaf_size_m) >> 8 & 255) / 255 - 0.5
    variation *= min(0.4 * primitive.leaf_size_m / footprint_m, 1.0)
    gain = (1.0 if face == QUADRIC_FACE else 0.72) * (1 + 0.5 * variation)
    color = primitive.color
    return color[0] * gain * (1 + 0.2 * variation), color[1] * gain, color[2] * gain


@jit_inline
def _add_reflection(lighting: Lighting, color: Vec3, direction: Vec3, normal: Vec3, gloss: float) -> Vec3:
    """Glass and car paint reflect the sky above a dark skyline."""
    cos_incidence = abs(compute_dot(direction, normal))
    sin_elevation = direction[2] + 2 * cos_incidence * normal[2]
    reflection = mix_vectors(
        scale_vector(lighting.horizon_color, 0.4),
        _shade_clear_sky(lighting, sin_elevation),
        _apply_smoothstep(sin_elevation * 3.5),
    )
    return mix_vectors(color, reflection, gloss * (0.3 + 0.45 * (1 - cos_incidence) ** 3))


@jit_inline
def _compute_irradiance(scene: ShadingScene, point: Vec3, normal: Vec3, sun_weight: float) -> Vec3:
    lighting = scene.lighting
    # Less skylight reaches the lower stories of a street. Shaded walls receive light from the sunny side.
    sky_weight = (0.86 + 0.26 * normal[2]) * (0.78 + 0.22 * point[2] / (point[2] + 6))
    sky_weight *= 1 + 0.1 * normal[0] * lighting.sun_direction[1]
    if point[2] < 0.25 and normal[2] > 0.9:
        sky_weight *= compute_sky_visibility(scene.primitives, scene.contact_grid, scene.camera_center, point)
    bounce_weight = 0.07 * (1 - normal[2])
    ambient = scale_vector(lighting.ambient_color, sky_weight)
    return add_scaled(ambient, lighting.sun_color, bounce_weight + sun_weight)


@jit_inline
def _trace_ray(scene: ShadingScene, direction: Vec3, pixel_angle: float) -> tuple[Vec3, float, int, int]:
    """Return the color, distance, primitive index and region id of a ray, as in FrameBuffers."""
    lighting = scene.lighting
    distance, index, face = find_nearest_hit(
        scene.primitives, scene.camera_grid, scene.camera_center, direction
    )
    if index < 0:
        return _shade_sky(scene.atlas, lighting, direction, pixel_angle), NO_HIT, index, -1
    primitive = scene.primitives[index]
    point = add_scaled(scene.camera_center, direction, distance)
    local_point = apply_affine(primitive.to_local, point, 1.0)
    normal, texture_face = _compute_normal(primitive, local_point, face)
    cos_sun = compute_dot(normal, lighting.sun_direction)
    is_foliage = primitive.leaf_size_m > 0
    footprint_m = distance * pixel_angle
    if is_foliage:
        albedo = _sample_leaf_albedo(primitive, point, face, footprint_m)
        gloss = 0.0
        cos_sun = 0.35 + 0.5 * cos_sun
    else:
        cos_incidence = abs(compute_dot(direction, normal)) + 1e-4
        albedo, gloss = _sample_material(
            scene.atlas, primitive, local_point, direction, texture_face, footprint_m, cos_incidence
        )
    is_lit = cos_sun > 0 and lighting.sun_color[0] > 0
    is_lit = is_lit and not is_in_shadow(
        scene.primitives,
        scene.shadow_grid,
        scene.camera_center,
        add_scaled(point, normal, 0.02),
        lighting.sun_direction,
        not is_foliage,
    )
    red, green, blue = _compute_irradiance(scene, point, normal, cos_sun if is_lit else 0.0)
    # Colors are stored with a gamma of 2, so they scale with the square root of the irradiance.
    color = albedo[0] * math.sqrt(red), albedo[1] * math.sqrt(green), albedo[2] * math.sqrt(blue)
    color = _add_reflection(lighting, color, direction, normal, gloss)
    color = mix_vectors(color, lighting.horizon_color, distance / (distance + lighting.haze_distance_m))
    return color, distance, index, (index * 8 + (0 if is_foliage else face)) * 2 + is_lit


@jit_inline
def _generate_ray(camera: RayCamera, x: float, y: float) -> tuple[Vec3, float]:
    """Return the world direction and the pixel's angular size at (x, y) pixels from the image center."""
    u = x * camera.column_step
    v = y * camera.row_step
    if camera.is_panorama:
        cos_elevation = math.cos(v)
        direction = cos_elevation * math.sin(u), math.sin(v), cos_elevation * math.cos(u)
        return apply_affine(camera.camera_to_world, direction, 0.0), camera.column_step
    z = 1 / math.sqrt(u * u + v * v + 1)
    return apply_affine(camera.camera_to_world, (u * z, v * z, z), 0.0), camera.column_step * z


@jit_inline
def _apply_tone_curve(value: float) -> int:
    """Convert to 8 bits, compressing highlights instead of clipping them."""
    excess = max(value - 0.8, 0.0)
    return int(255 * max(value - excess + 0.2 * excess / math.sqrt(excess * excess + 0.04), 0.0) + 0.5)


@jit_kernel
def render_pixels(
    scene: ShadingScene, camera: RayCamera, output: FrameBuffers, mask: np.ndarray, offsets: np.ndarray
) -> None:
    """Render the pixels in `mask` (H, W) as the mean of the rays at `offsets` (N, 2) from their centers.

    With a single offset, the geometry buffers of `output` are written too.
    """
    height, width = mask.shape
    for row in range(height):
        for column in range(width):
            if not mask[row, column]:
                continue
            mean_color = 0.0, 0.0, 0.0
            for sample_index in range(len(offsets)):
                x = column + offsets[sample_index, 0] + (1 - width) / 2
                y = row + offsets[sample_index, 1] + (1 - height) / 2
                direction, pixel_angle = _generate_ray(camera, x, y)
                color, distance, primitive_index, region_id = _trace_ray(scene, direction, pixel_angle)
                mean_color = add_scaled(mean_color, color, 1 / len(offsets))
                if len(offsets) == 1:
                    output.distance[row, column] = distance
                    output.primitive_index[row, column] = primitive_index
                    output.region_id[row, column] = region_id
            for channel in range(3):
                output.rgb[row, column, channel] = _apply_tone_curve(mean_color[channel])
