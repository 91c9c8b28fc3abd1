import torch

from stages.model.config import DecoderConfig
from stages.model.guided_decoder import GuidedDecoder


def test_tiled_mixing_matches_single_pixels():
    torch.manual_seed(0)
    decoder = GuidedDecoder(DecoderConfig(width=8), 9)
    torch.nn.init.normal_(decoder.output.weights, std=0.1)
    layers = torch.rand(2, 9, 20_000)
    codes = torch.randn(2, 16)
    features = torch.randn(2, 8, 20_000)
    tiled = torch.cat(decoder.mix_layers(layers, codes, features), 1)
    for pixel in 0, 2047, 2048, 19_999:
        expected = torch.cat(decoder.mix_layers(layers[..., [pixel]], codes, features[..., [pixel]]), 1)
        torch.testing.assert_close(tiled[..., [pixel]], expected, atol=1e-3, rtol=1e-3)
