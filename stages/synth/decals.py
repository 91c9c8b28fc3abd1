"""Procedural decals: windows, shopfronts, road markings, signs and the faces of cars.

Each function returns texels (S, S, 5) in the format of DecalCanvas, or a list of variants.
"""

from enum import IntEnum

import numpy as np
from numpy.random import Generator

from stages.synth.decal_canvas import DecalCanvas
from stages.synth.primitives import Vector, sample_color

WHITE = (0.92, 0.91, 0.88)
BLACK = (0.07, 0.07, 0.08)
ROAD_PAINT_COLOR = (0.84, 0.84, 0.81)
CAR_GLASS_COLOR = (0.06, 0.08, 0.1)
ACCENT_COLORS = (
    (0.55, 0.13, 0.13), (0.11, 0.3, 0.23), (0.12, 0.21, 0.42), (0.15, 0.15, 0.17),
    (0.82, 0.6, 0.18), (0.18, 0.45, 0.5), (0.38, 0.23, 0.15), (0.75, 0.33, 0.16),
)  # fmt: skip
SHOP_NAMES = (
    "BAKERY", "CAFE", "BOOKS", "MARKET", "FLOWERS", "PHARMACY", "NOODLES", "HOTEL", "BANK", "DELI",
    "OPTICIAN", "SHOES", "BISTRO", "RECORDS", "BARBER", "GALLERY", "PIZZA", "TAILOR", "CYCLES", "TOYS",
    "GROCER", "LAUNDRY", "CAMERAS", "TEAHOUSE", "HARDWARE", "DINER", "STUDIO", "FRUIT", "ANTIQUES", "CHEESE",
    "SUSHI", "TRAVEL", "PRINTS", "WINES", "KITCHEN", "LAMPS", "GELATO", "MUSIC", "GAMES", "POTTERY",
)  # fmt: skip

_INTERIOR_COLORS = (0.09, 0.11, 0.14), (0.14, 0.15, 0.17), (0.17, 0.15, 0.12), (0.2, 0.24, 0.28)
_FABRIC_COLORS = (0.82, 0.8, 0.74), (0.72, 0.66, 0.55), (0.62, 0.66, 0.7), (0.6, 0.42, 0.36)
_FLOWER_BOX_COLORS = (0.2, 0.38, 0.15), (0.2, 0.38, 0.15), (0.8, 0.2, 0.3)
_VARIANT_COUNT = 8


class WindowType(IntEnum):
    """The architectural types of residential windows."""

    PLAIN = 0
    STONE_SURROUND = 1
    SHUTTERED = 2
    WIDE = 3


def draw_windows(rng: Generator, window_type: WindowType) -> list[np.ndarray]:
    """Draw variants of one window design, which differ in their curtains, stains and flowers."""
    is_wide = window_type == WindowType.WIDE
    half_width = rng.uniform(0.29, 0.37) if is_wide else rng.uniform(0.17, 0.22)
    x0 = 0.5 - half_width
    x1 = 0.5 + half_width
    y0 = rng.uniform(0.16, 0.25)
    y1 = rng.uniform(0.7, 0.8)
    frame_color = sample_color(rng, (WHITE, WHITE, WHITE, (0.2, 0.18, 0.17)))
    shutter_color = sample_color(rng, ACCENT_COLORS) * 0.6 + 0.14
    transom_fractions = [[0.3], [0.5], [0.33, 0.66], []][rng.integers(4)]
    variants = []
    for _ in range(_VARIANT_COUNT):
        canvas = DecalCanvas()
        canvas.shade_box((x0 - 0.02, y1, x1 + 0.02, 1), rng.uniform(0.84, 0.97), 1)
        if window_type == WindowType.STONE_SURROUND:
            canvas.fill_box((x0 - 0.05, y0 - 0.06, x1 + 0.05, y1), (0.84, 0.81, 0.74))
            canvas.fill_box((x0 - 0.08, y0 - 0.1, x1 + 0.08, y0 - 0.06), (0.9, 0.87, 0.8))
            canvas.shade_box((x0 - 0.07, y0 - 0.06, x1 + 0.07, y0 - 0.03), 0.6, 0.95)
        if window_type == WindowType.SHUTTERED:
            for left in x0 - half_width * 0.85, x1 + 0.01:
                _draw_shutter(canvas, (left, y0, left + half_width * 0.8, y1), shutter_color)
        canvas.fill_box((x0, y0, x1, y1), frame_color)
        _draw_pane(canvas, rng, (x0 + 0.025, y0 + 0.025, x1 - 0.025, y1 - 0.02))
        for x in np.linspace(x0, x1, 4 if is_wide else 3)[1:-1]:
            canvas.fill_box((x - 0.01, y0, x + 0.01, y1), frame_color)
        for y in y0 + (y1 - y0) * np.array(transom_fractions):
            canvas.fill_box((x0, y - 0.008, x1, y + 0.008), frame_color)
        _draw_recess_and_sill(canvas, rng, (x0, y0, x1, y1))
        variants.append(canvas.texels)
    return variants


def _draw_shutter(canvas: DecalCanvas, box: Vector, color: Vector) -> None:
    x0, y0, x1, y1 = box
    canvas.fill_box(box, color)
    for slat_y in np.arange(y0 + 0.03, y1 - 0.02, 0.04):
        canvas.shade_box((x0 + 0.02, slat_y, x1 - 0.02, slat_y + 0.012), 0.7)


def _draw_pane(canvas: DecalCanvas, rng: Generator, box: Vector) -> None:
    """Draw glass with curtains, a blind or an empty room behind it."""
    x0, y0, x1, y1 = box
    canvas.fill_box(box, sample_color(rng, _INTERIOR_COLORS, 0.008), gloss=rng.uniform(0.6, 1))
    fabric_color = sample_color(rng, _FABRIC_COLORS) * rng.uniform(0.6, 0.95)
    selector = rng.random()
    if selector < 0.35:
        canvas.fill_box((x0, y0, x0 + (x1 - x0) * rng.uniform(0.1, 0.4), y1), fabric_color, gloss=0.4)
        canvas.fill_box((x1 - (x1 - x0) * rng.uniform(0.1, 0.4), y0, x1, y1), fabric_color, gloss=0.4)
    elif selector < 0.65:
        canvas.fill_box((x0, y0, x1, y0 + (y1 - y0) * rng.uniform(0.15, 0.8)), fabric_color, gloss=0.4)


def _draw_recess_and_sill(canvas: DecalCanvas, rng: Generator, box: Vector) -> None:
    x0, y0, x1, y1 = box
    canvas.shade_box((x0, y0, x1, y0 + 0.07), 0.4, 0.95)
    canvas.shade_box((x0, y0, x0 + 0.012, y1), 0.55)
    canvas.shade_box((x1 - 0.012, y0, x1, y1), 0.65)
    canvas.fill_box((x0 - 0.04, y1, x1 + 0.04, y1 + 0.03), (0.82, 0.8, 0.76))
    canvas.shade_box((x0 - 0.04, y1 + 0.03, x1 + 0.04, y1 + 0.07), 0.55, 1)
    flower_count = 14 if rng.random() < 0.15 else 0
    for x in rng.uniform(x0, x1 - 0.05, flower_count):
        y = y1 - rng.uniform(0.02, 0.09)
        canvas.draw_ellipse((x, y, x + 0.05, y + 0.05), sample_color(rng, _FLOWER_BOX_COLORS))


def draw_office_windows(rng: Generator, sill_y: float) -> list[np.ndarray]:
    """Draw variants of one bay of a ribbon window that ends at `sill_y`."""
    tint = sample_color(rng, ((0.14, 0.27, 0.38), (0.16, 0.3, 0.32), (0.2, 0.26, 0.33)))
    variants = []
    for _ in range(_VARIANT_COUNT):
        canvas = DecalCanvas(64)
        for left in 0, 0.5:
            canvas.fill_box((left, 0.06, left + 0.5, sill_y), tint * rng.uniform(0.7, 1.25), gloss=1)
            if rng.random() < 0.3:
                canvas.fill_box(
                    (left, 0.06, left + 0.5, rng.uniform(0.15, 0.55)), tint * 0.5 + 0.38, gloss=0.7
                )
            canvas.fill_box((left, 0.06, left + 0.03, sill_y), (0.3, 0.31, 0.33))
        canvas.shade_box((0, 0.06, 1, 0.14), 0.55, 1)
        variants.append(canvas.texels)
    return variants


def draw_shopfront(rng: Generator, shop_name: str) -> np.ndarray:
    """Draw a sign with `shop_name`, a display window with merchandise, and a door."""
    canvas = DecalCanvas(256)
    color = sample_color(rng, (*ACCENT_COLORS, WHITE))
    canvas.fill_box((0.03, 0.05, 0.97, 1), color)
    half_width = min(0.04 * len(shop_name), 0.4)
    text_color = WHITE if color.mean() < 0.5 else BLACK
    canvas.draw_text((0.5 - half_width, 0.09, 0.5 + half_width, 0.19), shop_name, text_color)
    interior_color = sample_color(rng, _INTERIOR_COLORS) + np.array([0.14, 0.11, 0.05])
    canvas.fill_box((0.06, 0.27, 0.94, 0.88), interior_color, gloss=0.5)
    product_colors = [sample_color(rng, ACCENT_COLORS + _FABRIC_COLORS) for _ in range(4)]
    for row_y in np.arange(0.87, 0.45, -rng.uniform(0.12, 0.22)):
        canvas.fill_box((0.06, row_y, 0.94, row_y + 0.01), (0.5, 0.44, 0.36), gloss=0.3)
        for x, width, height in rng.uniform((0.06, 0.015, 0.03), (0.88, 0.06, 0.11), (16, 3)):
            product_color = sample_color(rng, product_colors) * rng.uniform(0.6, 1.1)
            canvas.fill_box((x, row_y - height, x + width, row_y), product_color, gloss=0.3)
    for lamp_x in np.linspace(0.06, 0.94, rng.integers(4, 8))[1:-1]:
        canvas.draw_ellipse((lamp_x - 0.012, 0.36, lamp_x + 0.012, 0.385), (1, 0.92, 0.7))
    door_x = float(rng.choice([0.06, 0.39, 0.72]))
    canvas.fill_box((door_x, 0.27, door_x + 0.22, 1), color * 0.85)
    canvas.fill_box(
        (door_x + 0.025, 0.4, door_x + 0.195, 0.92), sample_color(rng, _INTERIOR_COLORS), gloss=0.7
    )
    notice_box = door_x + 0.07, 0.55, door_x + 0.15, 0.55 + rng.uniform(0.04, 0.12)
    canvas.fill_box(notice_box, sample_color(rng, _FABRIC_COLORS))
    canvas.fill_box((door_x + 0.17, 0.66, door_x + 0.18, 0.76), WHITE)
    canvas.shade_box((0.03, 0.23, 0.97, 0.34), 0.45, 1)
    canvas.shade_box((0, 0.9, 1, 1), 1, 0.7)
    return canvas.texels


def draw_door(rng: Generator) -> np.ndarray:
    """Draw a paneled entrance door with a house number."""
    canvas = DecalCanvas()
    canvas.fill_box((0, 0, 1, 1), (0.82, 0.8, 0.74))
    canvas.fill_box((0.12, 0.06, 0.88, 0.97), sample_color(rng, ACCENT_COLORS))
    canvas.fill_box((0.17, 0.08, 0.83, 0.2), _INTERIOR_COLORS[0], gloss=0.8)
    canvas.draw_text((0.36, 0.11, 0.64, 0.17), str(rng.integers(10, 99)), WHITE)
    for x in 0.2, 0.54:
        canvas.shade_box((x, 0.27, x + 0.26, 0.58), 0.7, 0.85)
        canvas.shade_box((x, 0.66, x + 0.26, 0.9), 0.7, 0.85)
    canvas.draw_ellipse((0.74, 0.6, 0.82, 0.64), (0.8, 0.7, 0.35))
    canvas.shade_box((0.12, 0.06, 0.88, 0.14), 0.5, 1)
    return canvas.texels


def draw_poster(rng: Generator, text: str) -> np.ndarray:
    """Draw an advertisement of random ellipses above `text`."""
    canvas = DecalCanvas()
    canvas.fill_box((0.05, 0.04, 0.95, 0.96), sample_color(rng, _FABRIC_COLORS) * 1.1)
    for x, y, size in rng.uniform((0.08, 0.06, 0.15), (0.55, 0.4, 0.38), (6, 3)):
        canvas.draw_ellipse((x, y, x + size, y + size * 0.7), sample_color(rng, ACCENT_COLORS) * 1.15)
    canvas.draw_text((0.12, 0.74, 0.88, 0.88), text, sample_color(rng, ACCENT_COLORS))
    return canvas.texels


def draw_traffic_sign(text: str) -> np.ndarray:
    """Draw a speed limit sign if `text` is a number, and otherwise a blue information sign."""
    is_speed_limit = text.isdigit()
    canvas = DecalCanvas(64)
    canvas.fill_box((0, 0, 1, 1), (0.78, 0.12, 0.12) if is_speed_limit else (0.1, 0.3, 0.7))
    if is_speed_limit:
        canvas.draw_ellipse((0.15, 0.15, 0.85, 0.85), WHITE)
    canvas.draw_text((0.28, 0.3, 0.72, 0.7), text, BLACK if is_speed_limit else WHITE)
    return canvas.texels


def draw_traffic_light() -> np.ndarray:
    """Draw three lamps, of which the green one is lit."""
    canvas = DecalCanvas(64)
    for top, color in (0.08, (0.4, 0.08, 0.06)), (0.39, (0.45, 0.33, 0.08)), (0.7, (0.2, 1, 0.55)):
        canvas.draw_ellipse((0.2, top, 0.8, top + 0.22), color)
    return canvas.texels


def draw_rectangle(box: Vector, color: Vector, gloss: float = 0.0) -> np.ndarray:
    """Draw a single filled `box` on a transparent background."""
    canvas = DecalCanvas(64)
    canvas.fill_box(box, color, gloss)
    return canvas.texels


def draw_disc(rim_color: Vector, hub_color: Vector) -> np.ndarray:
    """Draw a hub with six holes, for a wheel or a manhole cover."""
    canvas = DecalCanvas(64)
    canvas.fill_box((0, 0, 1, 1), rim_color)
    canvas.draw_ellipse((0.19, 0.19, 0.81, 0.81), hub_color)
    for angle in np.arange(6) * np.pi / 3:
        x = 0.5 + 0.19 * np.cos(angle)
        y = 0.5 + 0.19 * np.sin(angle)
        canvas.draw_ellipse((x - 0.06, y - 0.06, x + 0.06, y + 0.06), rim_color)
    return canvas.texels


def draw_road_markings(rng: Generator) -> list[np.ndarray]:
    """Draw variants of a few meters of road along x, with lines and tire tracks. The last has arrows."""
    center_line_color = (0.86, 0.7, 0.22) if rng.random() < 0.35 else ROAD_PAINT_COLOR
    dash_length = rng.choice([0.4, 0.55, 1])
    half_arrow = np.array([(-0.25, 0.012), (0.05, 0.012), (0.05, 0.05), (0.25, 0)])
    arrow = np.vstack([half_arrow, half_arrow[::-1] * (1, -1)]) + np.array([0, 0.25])
    variants = []
    for has_arrows in False, False, False, False, False, True:
        canvas = DecalCanvas(256)
        for track_y in 0.14, 0.36, 0.64, 0.86:
            canvas.shade_box((0, track_y - 0.07, 1, track_y), 1, 0.92)
            canvas.shade_box((0, track_y, 1, track_y + 0.07), 0.92, 1)
        canvas.fill_box((0.5 - dash_length / 2, 0.49, 0.5 + dash_length / 2, 0.51), center_line_color)
        for edge_y in 0.015, 0.97:
            canvas.fill_box((0, edge_y, 1, edge_y + 0.015), ROAD_PAINT_COLOR)
        if has_arrows:
            canvas.draw_polygon(0.5 + arrow, ROAD_PAINT_COLOR)
            canvas.draw_polygon(0.5 - arrow, ROAD_PAINT_COLOR)
        variants.append(canvas.texels)
    return variants


def draw_car_end(is_front: bool) -> np.ndarray:
    """Draw the bumper, lights and license plate of the front or the back of a car."""
    canvas = DecalCanvas()
    canvas.fill_box((0, 0.8, 1, 1), (0.1, 0.1, 0.11))
    light_color = (0.92, 0.92, 0.86) if is_front else (0.7, 0.07, 0.06)
    for x in 0.05, 0.73:
        canvas.fill_box((x, 0.2, x + 0.22, 0.38), light_color, gloss=0.4)
    if is_front:
        canvas.fill_box((0.31, 0.25, 0.69, 0.46), BLACK)
    canvas.fill_box((0.36, 0.54, 0.64, 0.7), WHITE)
    canvas.draw_text((0.38, 0.57, 0.62, 0.67), "SW42", BLACK)
    return canvas.texels


def draw_car_side() -> np.ndarray:
    """Draw the door seams, handles and wheel arches of a car."""
    canvas = DecalCanvas()
    canvas.shade_box((0, 0.5, 1, 1), 1, 0.7)
    for x in 0.3, 0.5, 0.7:
        canvas.shade_box((x, 0, x + 0.006, 0.88), 0.5)
    for x in 0.33, 0.53:
        canvas.shade_box((x, 0.2, x + 0.04, 0.25), 0.45)
    for x in 0.19, 0.81:
        canvas.draw_ellipse((x - 0.092, 0.25, x + 0.092, 1.2), (0.03, 0.03, 0.03))
    canvas.fill_box((0, 0.92, 1, 1), BLACK)
    return canvas.texels


def draw_cabin_side() -> np.ndarray:
    """Draw the side windows of a car."""
    canvas = DecalCanvas(64)
    canvas.draw_polygon([(0.06, 0.95), (0.24, 0.17), (0.76, 0.17), (0.94, 0.95)], CAR_GLASS_COLOR, gloss=0.7)
    canvas.fill_box((0.485, 0.17, 0.515, 0.95), BLACK)
    return canvas.texels
