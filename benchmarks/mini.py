"""Check a world model on synthetic cities that it was not trained on.

Usage: python benchmarks/mini.py wordings|drift|leak [MODEL]

  wordings  how many held-out prompts give the right scenario
  drift     the PSNR at the start and at the end of 1 km
  leak      how much of the references' parked cars appears in the video
"""

import sys
import tempfile

import numpy as np
import torch

from stages import index, synth
from stages.evaluate.metrics.image import compute_psnr
from stages.geometry.cameras import PANORAMA_HFOV
from stages.geometry.warp import Renderer
from stages.grounding import Street, render_path
from stages.grounding.keyframes import KeyframeRetriever
from stages.rollout import WorldModel
from stages.rollout.autoregressive import generate_frames
from stages.rollout.conditioning import ConditionBuilder
from stages.rollout.options import SamplingOptions
from stages.scenarios import SCENARIOS, Scene, layers, simulate, wordings
from stages.store.database import Database
from stages.synth import City

SEED = 1001
SIZE = 256, 144
HFOV = 80
FPS = 16
CAMERA_STEP_M = 0.5
KEYFRAME_INTERVAL = 17


class CityWithoutParkedCars(City):
    def get_static_primitives(self, date: int) -> np.ndarray:
        return self._street_primitives


def render_keyframes(city: City, frame_count: int) -> KeyframeRetriever:
    """Return a path of `frame_count` cameras, with a panorama every 8.5 m."""
    views = {}
    for frame_index in range(0, frame_count, KEYFRAME_INTERVAL):
        camera = city.camera(frame_index * CAMERA_STEP_M, 1024, 512, PANORAMA_HFOV)
        views[frame_index] = city.render(camera).view(str(frame_index))
    cameras = [city.camera(frame_index * CAMERA_STEP_M, *SIZE, HFOV) for frame_index in range(frame_count)]
    return KeyframeRetriever(cameras, views)


def score_prompts(world: WorldModel) -> None:
    """A prompt is correct if the simulated image nearest to its last frame is that of its scenario."""
    keyframes = render_keyframes(City(SEED, 40), 18)
    cameras = keyframes.cameras[:13]
    builder = ConditionBuilder(keyframes, world.model.config.layout)
    last_time_s = (len(cameras) - 1) / FPS
    feature_layers = layers(Scene.from_frames(builder.render_guides(cameras[-1:]), [last_time_s], SIZE))
    simulated = torch.cat([simulate(scenario, feature_layers) for scenario in SCENARIOS])
    targets = simulated.permute(0, 2, 3, 1).numpy() * 255
    correct_count = 0
    psnrs_db = []
    for scenario, prompts in wordings("test").items():
        for prompt, text in zip(prompts, world.encode_prompts(prompts), strict=True):
            options = SamplingOptions(get_text=lambda _, text=text: text[None], fps=FPS)
            *_, last_frame = generate_frames(world.model, builder, cameras, options)
            errors = np.square(targets - last_frame).mean((1, 2, 3))
            psnrs_db.append(10 * np.log10(255**2 / max(errors[SCENARIOS.index(scenario)], 1e-3)))
            nearest_scenario = SCENARIOS[errors.argmin()]
            if nearest_scenario == scenario:
                correct_count += 1
            else:
                print(f"  {prompt!r} shows {nearest_scenario}, not {scenario}")
    print(
        f"{correct_count} of {len(psnrs_db)} are correct; "
        f"median PSNR against the simulator {np.median(psnrs_db):.1f} dB"
    )


def measure_drift(world: WorldModel) -> None:
    """The warp has no state, so the change in its PSNR shows how much the two ends of the route differ."""
    length_m = 1000
    city = City(SEED, length_m)
    distances_m = np.arange(0, length_m, CAMERA_STEP_M)
    cameras = [city.camera(along_m, *SIZE, HFOV) for along_m in distances_m]
    scores = {"first": [], "last": []}
    with tempfile.TemporaryDirectory() as root:
        db = Database.create(root)
        settings = synth.SynthSettings(seed=SEED, length_m=length_m, dates=1, clips=0, panorama_width=1024)
        synth.run(db, settings)
        index.run(db)
        street = Street(db, city.frame)
        frames = world.stream(street, cameras, fps=FPS)
        for along_m, camera, frame in zip(distances_m, cameras, frames, strict=True):
            if along_m % 2 == 0 and not 100 <= along_m < length_m - 100:
                target = city.render(camera).rgb
                (warp,) = render_path(street, [camera], Renderer())
                segment = "first" if along_m < 100 else "last"
                scores[segment].append([compute_psnr(frame, target), compute_psnr(warp.rgb, target)])
    for segment, values in scores.items():
        model_db, warp_db = np.mean(values, axis=0)
        print(f"The {segment} 100 m: model {model_db:.2f} dB, warp {warp_db:.2f} dB")


def measure_leakage(world: WorldModel) -> None:
    """Print the fraction of the parked cars' effect on the render that appears in the model's frames.

    A model could hide cars by blurring everything, so the fraction of all other detail is printed too.
    """
    for seed in range(SEED, SEED + 2):
        video, render = render_videos(world, City(seed, 60))
        empty_video, empty_render = render_videos(world, CityWithoutParkedCars(seed, 60))
        car_gain = fit_gain(video - empty_video, render - empty_render)
        detail_gain = fit_gain(np.diff(empty_video, axis=2), np.diff(empty_render, axis=2))
        print(f"City {seed}: {car_gain:.0%} of the cars, {detail_gain:.0%} of other detail")


def render_videos(world: WorldModel, city: City) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames (T, H, W, 3) of the model and of the geometric render on one path in `city`."""
    keyframes = render_keyframes(city, 69)
    video = list(world.stream(keyframes, keyframes.cameras, fps=FPS))
    render = [frame.rgb for frame in render_path(keyframes, keyframes.cameras, Renderer())]
    return np.array(video, float), np.array(render, float)


def fit_gain(response: np.ndarray, signal: np.ndarray) -> float:
    """Return the least-squares factor from `signal` to `response`."""
    return (response * signal).sum() / np.square(signal).sum()


if __name__ == "__main__":
    run_check = {"wordings": score_prompts, "drift": measure_drift, "leak": measure_leakage}[sys.argv[1]]
    run_check(WorldModel.load(*sys.argv[2:]))
