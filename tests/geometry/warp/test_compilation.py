import sys

from numba.extending import is_jitted

from stages.geometry.warp import Renderer
from stages.utils.jit import jit_kernel
from tests.support.raytraced_street import make_camera, make_panorama_camera, render_view


def test_each_kernel_has_one_signature():
    """More would slow the first run, and processes that compile at once can confuse them in numba's cache."""
    for source in make_camera(size=(64, 48)), make_panorama_camera(size=(128, 64)):
        for size in (2, 2), (50, 26), (834, 482):
            Renderer().render(make_camera(0.2, 1, size=size), [render_view(source) for _ in range(3)])
    modules = [module for name, module in sys.modules.items() if name.startswith("stages.geometry.warp.")]
    functions = [value for module in modules for value in vars(module).values() if is_jitted(value)]
    assert {len(function.signatures) for function in functions if function.targetoptions.get("nogil")} == {1}


def test_kernel_runs_without_writable_cache(monkeypatch, caplog):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert jit_kernel(lambda x: 2 * x)(21) == 42
    assert "NUMBA_CACHE_DIR" in caplog.text
