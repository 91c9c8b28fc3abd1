import numpy as np
import torch

from stages.model.config import DecoderConfig
from stages.model.guided_decoder import GuidedDecoder
from stages.model.tensors import convert_images, resize_images
from stages.rollout.pipelines.guided import apply_gain_and_offset, predict_gain_and_offset

IMAGE = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)


@torch.no_grad()
def test_untrained_decoder_leaves_guide_unchanged():
    torch.manual_seed(0)
    decoder = GuidedDecoder(DecoderConfig(), 9)
    codes, features = decoder.decode_latents(*torch.randn(2, 1, 2, 16, 3, 4))
    gain, offset = predict_gain_and_offset(decoder, torch.rand(9, 25, 35), codes[0], features[0])
    assert np.array_equal(apply_gain_and_offset(IMAGE, gain, offset), IMAGE)


def test_gain_and_offset_match_torch_implementation():
    coarse = torch.randn(2, 3, 21, 33, generator=torch.Generator().manual_seed(0))
    gain, offset = resize_images(coarse, (50, 70))
    expected = (convert_images([IMAGE], "cpu")[0] * gain + offset).clamp(0, 1).permute(1, 2, 0) * 255
    np.testing.assert_allclose(apply_gain_and_offset(IMAGE, *coarse), expected, atol=0.51)
