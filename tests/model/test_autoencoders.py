import pytest
import torch
from diffusers import AutoencoderKLWan

from stages.model.autoencoders import DctEncoder, LightAutoencoder
from stages.model.loading.components import load_light_autoencoder, load_wan_autoencoder

CPU = torch.device("cpu")


def test_dct_latent_cell_depends_only_on_its_block():
    video = torch.rand(12, 3, 16, 24, generator=torch.Generator().manual_seed(0))
    changed_video = video.clone()
    changed_video[5, :, 9, 20] += 0.5
    is_changed = (DctEncoder()(changed_video) - DctEncoder()(video)).abs().amax(1) > 1e-6
    assert is_changed.shape == (3, 2, 3)
    assert is_changed.nonzero().tolist() == [[1, 1, 2]]


def test_dct_of_uniform_gray_has_only_dc_luma():
    latent = DctEncoder()(torch.full((4, 3, 8, 8), 0.75)).flatten()
    torch.testing.assert_close(latent, torch.tensor([1.0] + [0.0] * 15), atol=1e-5, rtol=0)


@pytest.mark.slow
@torch.no_grad()
def test_wan_decoder_stream_matches_diffusers(release_directory):
    vae = AutoencoderKLWan.from_pretrained(release_directory / "vae")
    latents = torch.randn(4, 16, 2, 2)
    mean, std = (torch.tensor(x)[:, None, None] for x in (vae.config.latents_mean, vae.config.latents_std))
    expected = vae.decode((latents * std + mean).transpose(0, 1)[None]).sample[0].transpose(0, 1) / 2 + 0.5
    decoder = load_wan_autoencoder(str(release_directory / "vae"), CPU).create_decoder()
    streamed = torch.cat(list(map(decoder, latents.split(1))))
    torch.testing.assert_close(streamed, expected[[0, 0, 0, *range(13)]], atol=1e-4, rtol=0)


@torch.no_grad()
def test_light_autoencoder_streams_match_single_pass(tmp_path):
    torch.manual_seed(0)
    weights = {key: 2 * weight for key, weight in LightAutoencoder().state_dict().items()}
    published = {"encoder.2.conv": (64, 128, 1, 1), "encoder.17": (16, 64, 3, 3), "decoder.22": (3, 64, 3, 3)}
    assert {key: weights[f"{key}.weight"].shape for key in published} == published
    torch.save(weights, tmp_path / "light.pth")
    autoencoder = load_light_autoencoder(tmp_path / "light.pth", CPU)
    video = torch.rand(12, 3, 16, 16)
    latents = autoencoder.create_encoder()(video)
    streamed_latents = torch.cat(list(map(autoencoder.create_encoder(), video.split(4))))
    torch.testing.assert_close(streamed_latents, latents, atol=1e-4, rtol=1e-4)

    streamed_frames = torch.cat(list(map(autoencoder.create_decoder(), latents.split(1))))[4:]
    decoder = autoencoder.create_decoder()
    decoder(latents[:1])
    torch.testing.assert_close(streamed_frames, decoder(latents[1:]), atol=1e-4, rtol=0)
    assert not torch.allclose(streamed_frames[:4], autoencoder.create_decoder()(latents[1:2]), atol=1e-3)
