import subprocess
import sys

import numpy as np
import pytest

from stages.ingest.sources.sfm_formats import read_colmap
from tests.support.sfm_models import OPENCV_CAMERA, POSITIONS, ROTATIONS, write_colmap


@pytest.mark.slow
def test_binary_model_written_by_pycolmap(tmp_path):
    text_model = write_colmap(tmp_path, OPENCV_CAMERA, ROTATIONS, POSITIONS)
    (text_model / "images.txt").write_text((text_model / "images.txt").read_text().replace("day 1/", ""))
    code = "import sys, zlib, pycolmap; pycolmap.Reconstruction(sys.argv[1]).write_binary(sys.argv[2])"
    subprocess.run([sys.executable, "-c", code, text_model, tmp_path], check=True)
    images = sorted(read_colmap(tmp_path).images, key=lambda image: image.name)
    assert np.allclose([image.position for image in images], POSITIONS)
    assert np.allclose([image.rotation for image in images], ROTATIONS)
    assert images[0].calibration == read_colmap(text_model).images[0].calibration
    (tmp_path / "images.bin").write_bytes((tmp_path / "images.bin").read_bytes()[:150])
    with pytest.raises(ValueError, match="truncated"):
        read_colmap(tmp_path)
