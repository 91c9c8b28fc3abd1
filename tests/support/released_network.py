"""A reference implementation of the released network, with NVIDIA's key names. It shares no code with swm."""

import math
from io import BytesIO

import numpy as np
import torch
from torch.nn import functional as f

HEAD_COUNT = 2
HEAD_DIM = 12
LAYER_COUNT = 2
ADALN_DIM = 4
TEXT_DIM = 32
TEXT_WIDTH = 8
TOKEN_DIM = HEAD_COUNT * HEAD_DIM


def get_weight_shapes():
    block = {"mlp.layer1.weight": (4 * TOKEN_DIM, TOKEN_DIM), "mlp.layer2.weight": (TOKEN_DIM, 4 * TOKEN_DIM)}
    for module in "self_attn", "cross_attn", "mlp":
        block[f"adaln_modulation_{module}.1.weight"] = ADALN_DIM, TOKEN_DIM
        block[f"adaln_modulation_{module}.2.weight"] = 3 * TOKEN_DIM, ADALN_DIM
    for module, context_dim in ("self_attn", TOKEN_DIM), ("cross_attn", TEXT_WIDTH):
        input_dims = {"q": TOKEN_DIM, "k": context_dim, "v": context_dim, "output": TOKEN_DIM}
        block |= {f"{module}.{name}_proj.weight": (TOKEN_DIM, dim) for name, dim in input_dims.items()}
        block |= {f"{module}.{name}_norm.weight": (HEAD_DIM,) for name in "qk"}
    layers_with_bias = {
        "crossattn_proj.0": (TEXT_WIDTH, TEXT_DIM),
        "camera_net.encode_first.0": (192, 384, 1, 1),
        "camera_net.encode_first.1": (192,),
        "camera_net.encode_second.0": (96, 192, 1, 1),
        "camera_net.encode_second.1": (96,),
        "camera_net.final_proj": (16, 96, 1, 1),
        "camera_net.camera_proj": (TOKEN_DIM, 16, 1, 2, 2),
    }
    embedder_dims = {"x": 136, "ref": 68, "la": 68, "mask": 4}
    return {
        **{f"blocks.{index}.{key}": shape for index in range(LAYER_COUNT) for key, shape in block.items()},
        **{f"{name}_embedder.proj.1.weight": (TOKEN_DIM, dim) for name, dim in embedder_dims.items()},
        **{f"{key}.weight": shape for key, shape in layers_with_bias.items()},
        **{f"{key}.bias": shape[:1] for key, shape in layers_with_bias.items()},
        "camera_net.scale": (1,),
        "t_embedder.1.linear_1.weight": (TOKEN_DIM, TOKEN_DIM),
        "t_embedder.1.linear_2.weight": (3 * TOKEN_DIM, TOKEN_DIM),
        "t_embedding_norm.weight": (TOKEN_DIM,),
        "final_layer.adaln_modulation.1.weight": (ADALN_DIM, TOKEN_DIM),
        "final_layer.adaln_modulation.2.weight": (2 * TOKEN_DIM, ADALN_DIM),
        "final_layer.linear.weight": (64, TOKEN_DIM),
    }


def create_state_dict():
    """Return random bf16 weights, together with the unused entries that the released file contains."""
    generator = torch.Generator().manual_seed(0)
    weights = {
        f"net.{key}": (torch.randn(shape, generator=generator) / math.prod(shape[1:]) ** 0.5).bfloat16()
        for key, shape in get_weight_shapes().items()
    }
    unused_keys = "net.accum_iteration", "net.pos_embedder.seq", "net_ema.final_layer.linear.weight"
    return (
        weights
        | dict.fromkeys(unused_keys, torch.zeros(1))
        | {"net.t_embedding_norm._extra_state": BytesIO()}
    )


def compute_rays(camera, origin):
    """Return the moment and the direction (6, H, W) of the rays of `camera`, in the axes of `origin`."""
    direction = camera.compute_rays() @ camera.rotation.T @ origin.rotation
    moment = np.cross((camera.position - origin.position) @ origin.rotation, direction)
    return torch.tensor(np.concatenate([moment, direction], -1)).float().permute(2, 0, 1)


class ReleasedNetwork:
    def __init__(self, state_dict):
        self.weights = {key: state_dict[f"net.{key}"].float() for key in get_weight_shapes()}

    def predict_velocity(
        self, video, clean_count, warp, warp_mask, cameras, lookahead, references, sigma, text
    ):
        """Take latents (20, 16, h, w) with 77 cameras. A reference is (latent, camera), or None."""
        mask = (torch.arange(20) < clean_count).float().view(20, 1, 1, 1).expand_as(warp_mask)
        x = self._embed_patches("x", torch.cat([video, mask, warp * (1 - mask), 0 * mask], 1))
        frames = [
            x + self._embed_patches("mask", warp_mask * (1 - mask)) + self._embed_cameras(cameras, cameras[0])
        ]
        for name, reference in ("la", lookahead), *(("ref", reference) for reference in references):
            if reference is None:
                frames.append(torch.zeros_like(x[:1]))
            else:
                latent, camera = reference
                tokens = self._embed_patches(name, torch.cat([latent[None], 0 * mask[:1]], 1))
                frames.append(tokens + self._embed_cameras([camera], cameras[0]))
        times = [*range(20), 24, *(50 + 5 * (frame // 4) for frame in (15, 30, 45, 60, 76))]
        patches = self._run_blocks(torch.cat(frames), times, sigma, text)[:20]
        return patches.unflatten(3, (2, 2, 16)).permute(0, 5, 1, 3, 2, 4).reshape(video.shape)

    def _apply_linear(self, name, x):
        return f.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def _embed_patches(self, name, x):
        return self._apply_linear(f"{name}_embedder.proj.1", f.pixel_unshuffle(x, 2).permute(0, 2, 3, 1))

    def _embed_cameras(self, cameras, origin):
        def get_parameters(name):
            return self.weights[f"camera_net.{name}.weight"], self.weights[f"camera_net.{name}.bias"]

        x = f.pixel_unshuffle(torch.stack([compute_rays(camera, origin) for camera in cameras]), 8)
        for block in "encode_first", "encode_second":
            x = f.group_norm(
                f.conv2d(x, *get_parameters(f"{block}.0")), 2, *get_parameters(f"{block}.1")
            ).relu()
            x = torch.stack([pair.mean(0) for pair in x.split(2)])
        weight, bias = get_parameters("camera_proj")
        x = f.conv2d(f.conv2d(x, *get_parameters("final_proj")), weight[:, :, 0], bias, stride=2)
        return x.permute(0, 2, 3, 1) * self.weights["camera_net.scale"]

    def _run_blocks(self, grid, times, sigma, text):
        phase = sigma * 10000 ** -torch.linspace(0, 1, TOKEN_DIM // 2 + 1)[:-1]
        sinusoids = torch.cat([phase.cos(), phase.sin()])
        hidden = f.silu(self._apply_linear("t_embedder.1.linear_1", sinusoids))
        shared_modulation = self._apply_linear("t_embedder.1.linear_2", hidden)
        time = f.silu(f.rms_norm(sinusoids, (TOKEN_DIM,), self.weights["t_embedding_norm.weight"], 1e-6))
        positions = torch.cartesian_prod(torch.tensor(times), *map(torch.arange, grid.shape[1:3]))
        bases = torch.tensor([10000.0, 90000, 90000])  # Each axis has 4 channels; the scales are 1, 3 and 3.
        angles = (positions[..., None] * bases[:, None] ** -torch.tensor([0, 0.5])).flatten(1)
        x = grid.flatten(0, 2)
        text = f.gelu(self._apply_linear("crossattn_proj.0", text))

        def apply_adaln(name):
            modulation = self._apply_linear(f"{name}.2", self._apply_linear(f"{name}.1", time))
            shift, scale, *gate = (modulation + shared_modulation[: len(modulation)]).split(TOKEN_DIM)
            return f.layer_norm(x, (TOKEN_DIM,), eps=1e-6) * (1 + scale) + shift, *gate

        for block in (f"blocks.{index}" for index in range(LAYER_COUNT)):
            y, gate = apply_adaln(f"{block}.adaln_modulation_self_attn")
            x = x + gate * self._apply_attention(f"{block}.self_attn", y, y, angles)
            y, gate = apply_adaln(f"{block}.adaln_modulation_cross_attn")
            x = x + gate * self._apply_attention(f"{block}.cross_attn", y, text)
            y, gate = apply_adaln(f"{block}.adaln_modulation_mlp")
            y = f.gelu(self._apply_linear(f"{block}.mlp.layer1", y))
            x = x + gate * self._apply_linear(f"{block}.mlp.layer2", y)
        (y,) = apply_adaln("final_layer.adaln_modulation")
        return self._apply_linear("final_layer.linear", y).unflatten(0, grid.shape[:3])

    def _apply_attention(self, name, x, context, angles=None):
        def project_heads(role, source):
            y = (
                self._apply_linear(f"{name}.{role}_proj", source)
                .unflatten(1, (HEAD_COUNT, HEAD_DIM))
                .transpose(0, 1)
            )
            if role != "v":
                y = f.rms_norm(y, (HEAD_DIM,), self.weights[f"{name}.{role}_norm.weight"], 1e-6)
            if role != "v" and angles is not None:
                rotated = torch.complex(*y.chunk(2, -1)) * torch.exp(1j * angles)
                y = torch.cat([rotated.real, rotated.imag], -1)
            return y

        attention = (project_heads("q", x) @ project_heads("k", context).mT / HEAD_DIM**0.5).softmax(-1)
        attended = (attention @ project_heads("v", context)).transpose(0, 1).flatten(1)
        return self._apply_linear(f"{name}.output_proj", attended)
