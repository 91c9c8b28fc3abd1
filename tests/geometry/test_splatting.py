import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest
import torch

from stages.errors import InputError
from stages.geometry.splatting import SplatRenderer, splat_bilinear, splat_gaussians

CUDA = torch.device("cuda")


@pytest.fixture
def mock_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)


def test_installed_gsplat_is_used_only_on_request(mock_cuda, monkeypatch):
    gsplat = ModuleType("gsplat")
    gsplat.__spec__ = ModuleSpec("gsplat", None)
    monkeypatch.setitem(sys.modules, "gsplat", gsplat)
    assert SplatRenderer(CUDA).splat_points is splat_bilinear
    assert SplatRenderer(CUDA, use_gsplat=True).splat_points is splat_gaussians


def test_unavailable_gsplat_is_an_error(mock_cuda, monkeypatch):
    monkeypatch.setitem(sys.modules, "gsplat", None)
    with pytest.raises(InputError, match="gsplat extra"):
        SplatRenderer(CUDA, use_gsplat=True)
    with pytest.raises(InputError, match="needs a CUDA device"):
        SplatRenderer(torch.device("cpu"), use_gsplat=True)
