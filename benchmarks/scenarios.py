"""Time the scenario simulator on one 416x240 frame, in splats.

Usage: python benchmarks/scenarios.py
"""

from functools import partial

from measure import measure_median_ms
from splat_baseline import measure_splat_ms

from stages.geometry.cameras import Frame
from stages.scenarios import Scene, layers, simulate
from stages.synth import City

SIZE = 416, 240


def main() -> None:
    city = City(seed=0, length_m=100)
    camera = city.camera(10, *SIZE, 75)
    rendered = city.render(camera)
    frame = Frame(camera, rendered.rgb, rendered.distance, rendered.depth.confidence, rendered.ground)
    scene = Scene.from_frames([frame], [1.0], SIZE)
    splat_ms = measure_splat_ms()
    functions = {"layers": partial(layers, scene), "tsunami": partial(simulate, "tsunami", layers(scene))}
    for label, function in functions.items():
        frame_ms = measure_median_ms(function)
        print(f"{label:8} {frame_ms:5.1f} ms per frame, {frame_ms / splat_ms:.2f} splats")


if __name__ == "__main__":
    main()
