"""The bundled model, on a city that is not in its training data."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch

from stages.errors import InputError
from stages.geometry.cameras import PANORAMA_HFOV, View
from stages.geometry.warp import Renderer
from stages.grounding import render_path
from stages.grounding.keyframes import KeyframeRetriever
from stages.rollout import WorldModel
from stages.rollout.pipelines import base
from stages.scenarios import Scene, layers, simulate
from stages.synth import City

pytestmark = pytest.mark.slow

SIZE = 128, 72
FPS = 16


@pytest.fixture(scope="module")
def world():
    return WorldModel.load("mini", "cpu")


@pytest.fixture(scope="module")
def city():
    return City(77, 30)


@pytest.fixture(scope="module")
def keyframe_views(city):
    views = {}
    for index in 0, 22, 44:
        camera = city.camera(index / 3, 512, 256, PANORAMA_HFOV)
        frame = city.render(camera)
        views[index] = View(str(index), camera, frame.rgb, frame.depth)
    return views


@pytest.fixture(scope="module")
def street(city, keyframe_views):
    return KeyframeRetriever([city.camera(index / 3, *SIZE, 80) for index in range(45)], keyframe_views)


def simulate_frame(street, scenario, index):
    renders = list(render_path(street, [street.cameras[index]], Renderer()))
    image = simulate(scenario, layers(Scene.from_frames(renders, [index / FPS], SIZE)))
    return (image[0].permute(1, 2, 0) * 255).round().byte().contiguous().numpy()


def translate_camera(camera, offset):
    return replace(camera, position=camera.position + offset)


@pytest.mark.parametrize(
    ("prompt", "scenario"),
    [
        ("", "clear"),
        ("tsunami", "tsunami"),
        ("roads covered by river water", "flood"),
        ("homes burning down", "fire"),
    ],
)
def test_prompt_selects_scenario(world, street, prompt, scenario):
    *_, last_frame = world.stream(street, street.cameras[:20], prompt=prompt, fps=FPS)
    assert cv2.PSNR(last_frame, simulate_frame(street, scenario, 19)) > 26


def test_prompt_changes_along_route(world, street):
    frames = list(world.stream(street, street.cameras, prompt={13: "snow", 29: "night"}, fps=FPS))
    for index, scenario in (10, "clear"), (26, "snow"), (44, "night"):
        assert cv2.PSNR(frames[index], simulate_frame(street, scenario, index)) > 26


def test_unfamiliar_prompt_logs_known_scenarios(world, caplog):
    caplog.set_level("INFO", "stages")
    world.encode_prompts(["heavy fog"])
    assert not caplog.text
    world.encode_prompts(["the quarterly tax report", "godzilla walking down the street"])
    assert caplog.text.count("tsunami, flood") == 2


def test_guidance_affects_only_prompted_video(world, street):
    def measure_change(prompt):
        videos = (
            list(world.stream(street, street.cameras[:2], prompt=prompt, fps=FPS, guidance=guidance))
            for guidance in (0, 3)
        )
        return np.abs(np.subtract(*videos, dtype=int)).mean()

    assert measure_change("") == 0
    assert measure_change("fog") > 0


def test_start_far_from_photos_gets_hidden_warmup_chunk(world, street):
    cameras = [translate_camera(camera, [0, 0, 6]) for camera in street.cameras[:3]]
    has_history = []
    with world.model.network.register_forward_pre_hook(
        lambda _, __, kwargs: has_history.append(bool(kwargs["prepared"].conditions.has_history.all())),
        with_kwargs=True,
    ):
        frames = list(world.stream(street, cameras, fps=FPS))
    assert not has_history[0]
    assert has_history[-1]
    assert len(frames) == 3
    assert cv2.PSNR(frames[0], next(render_path(street, cameras, Renderer())).rgb) > 26


@pytest.mark.parametrize("height_m", [0, 6])
def test_chunk_references_are_those_that_stream_encodes(world, street, monkeypatch, height_m):
    cameras = [translate_camera(camera, [0, 0, height_m]).resize(32, 18) for camera in street.cameras]
    encode = Mock(wraps=base.encode_references)
    monkeypatch.setattr(base, "encode_references", encode)
    list(world.stream(street, cameras, fps=FPS))
    chunks = list(world.iter_chunk_references(street, cameras))
    assert [index for chunk in chunks for index in chunk.frames] == list(range(len(cameras)))
    for chunk, call in zip(chunks, encode.call_args_list[-len(chunks) :], strict=True):
        assert np.array_equal(chunk.lookahead.rgb, call.args[1][0].rgb)


@pytest.mark.parametrize(("prompt", "offset"), [("", [20_000, -20_000, -140]), ("flood", [0, 0, -140])])
def test_frames_are_invariant_to_street_position(world, street, keyframe_views, prompt, offset):
    """Ripples are fixed to the map, so with a prompt only the height may change."""
    views = {
        index: replace(view, camera=translate_camera(view.camera, offset))
        for index, view in keyframe_views.items()
    }
    translated_street = KeyframeRetriever(
        [translate_camera(camera, offset) for camera in street.cameras], views
    )
    expected, frames = (
        list(world.stream(retriever, retriever.cameras[:5], prompt=prompt, fps=FPS))
        for retriever in (street, translated_street)
    )
    assert cv2.PSNR(expected[-1], frames[-1]) > 50


def test_live_chunk_count_does_not_grow_with_route(world, street, monkeypatch):
    live_chunks = weakref.WeakValueDictionary()
    chunk_class = base.Chunk
    monkeypatch.setattr(
        base,
        "Chunk",
        lambda **fields: live_chunks.setdefault(fields["frame_indices"][-1], chunk_class(**fields)),
    )
    cameras = [camera.resize(16, 10) for camera in street.cameras] * 2
    assert 1 <= max(len(live_chunks) for _ in world.stream(street, cameras, fps=FPS)) <= 3


def test_stream_ignores_and_preserves_torch_thread_count(world, street):
    original_count = torch.get_num_threads()
    videos = []
    for thread_count in 1, 3:
        torch.set_num_threads(thread_count)
        videos.append(list(world.stream(street, street.cameras[:13], fps=FPS)))
    with ThreadPoolExecutor() as pool:
        counts = torch.get_num_threads(), pool.submit(torch.get_num_threads).result()
    torch.set_num_threads(original_count)
    assert counts == (3, 3)
    assert np.array_equal(*videos)


def test_gsplat_on_cpu_is_rejected_at_load(tmp_path):
    (tmp_path / "card.toml").write_text("weights = 'mini'\nuse_gsplat = true\n[layout]\nsplat = true\n")
    with pytest.raises(InputError, match=r"use_gsplat = true in .* requires a CUDA device"):
        WorldModel.load(str(tmp_path / "card.toml"), "cpu")
