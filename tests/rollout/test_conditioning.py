from dataclasses import replace

import cv2
import pytest
import torch

from stages.geometry.cameras import compute_rotation
from stages.geometry.splatting import SplatRenderer
from stages.geometry.warp import Renderer
from stages.model.config import Layout
from stages.rollout.conditioning import create_chunk_schedule
from tests.support.large_models import requires_cuda


def list_frame_indices(layout, frame_count):
    return [chunk.frame_indices for chunk in create_chunk_schedule(layout).iter_chunks(frame_count)]


def test_frame_zero_fills_first_latent_frame():
    assert list_frame_indices(Layout(length=2), 7) == [[0, 0, 0, 0, 1, 2, 3, 4], [5, 6, 6, 6, 6, 6, 6, 6]]
    assert list_frame_indices(Layout(length=1), 1) == [[0, 0, 0, 0]]
    assert len(list_frame_indices(Layout(length=1), 77)) == 20


def test_released_windows_overlap_by_five_frames():
    layout = Layout(history=2, length=18, windows=True)
    extents = [(indices[3], indices[-1], len(indices)) for indices in list_frame_indices(layout, 365)]
    assert extents == [(72 * index, 72 * index + 76, 80) for index in range(5)]
    assert [len(list_frame_indices(layout, frame_count)) for frame_count in (1, 77, 78)] == [1, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "use_gsplat"),
    [
        ("cpu", False),
        pytest.param("cuda", False, marks=requires_cuda),
        pytest.param("cuda", True, marks=requires_cuda),
    ],
)
def test_splatted_warp_matches_mesh_warp(drive, device, use_gsplat):
    if use_gsplat:
        pytest.importorskip("gsplat")
    street, cameras = drive
    view = street.views(cameras[:1])[0]
    unmoved_camera = replace(cameras[0], position=view.camera.position).resize(160, 96)
    camera = replace(
        unmoved_camera,
        rotation=compute_rotation(4) @ compute_rotation(0).T @ unmoved_camera.rotation,
        position=unmoved_camera.position + unmoved_camera.rotation @ [0.8, 0, 1.5],
    )
    splatted = SplatRenderer(torch.device(device), use_gsplat=use_gsplat).render(camera, [view])
    expected = Renderer(1).render(camera, [view])
    unmoved = Renderer(1).render(unmoved_camera, [view])
    mask = (splatted.seen > 0) & (cv2.resize(expected.seen, (160, 96)) > 0.5)
    assert mask.mean() > 0.7
    unmoved_psnr = cv2.PSNR(unmoved.rgb[mask], expected.rgb[mask])
    assert cv2.PSNR(splatted.rgb[mask], expected.rgb[mask]) > max(26, unmoved_psnr + 8)
    assert not splatted.rgb[splatted.seen == 0].any()
