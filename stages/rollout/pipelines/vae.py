"""The pipelines of the large models, which generate every pixel through a VAE."""

from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stages.geometry.cameras import Camera
from stages.geometry.framing import composite_center, crop_to_camera, get_covering_camera
from stages.model.autoencoders import DecoderStream, EncoderStream
from stages.model.config import FRAMES_PER_LATENT, Layout
from stages.model.video_model import VaeModel
from stages.rollout.encoding import convert_to_layout, encode_geometric_references
from stages.rollout.pipelines.base import Chunk, ChunkPipeline, EncodedFrames, split_latent_frames


class VaePipeline(ChunkPipeline[VaeModel]):
    """Uses one encoder stream and one decoder stream for the whole video, which continues a first image."""

    @staticmethod
    def get_model_camera(camera: Camera, layout: Layout) -> Camera:
        """The model supports only the layout's size, so the requested view is cropped from a wider one."""
        return get_covering_camera(camera, layout)

    def decode_chunk(self, latents: Tensor, chunk: Chunk) -> Iterator[np.ndarray]:
        self.history = torch.cat([chunk.conditions.history, latents], 1)[:, -self._layout.history :]
        yield from self._decode_latents(self._decoder, latents, chunk)

    @cached_property
    def _encoder(self) -> EncoderStream:
        return self._model.create_encoder()

    @cached_property
    def _decoder(self) -> DecoderStream:
        return self._model.autoencoder.create_decoder()

    def _encode_frames(self, frame_indices: list[int], cameras: list[Camera]) -> EncodedFrames:
        return self._encode_with_stream(self._encoder, frame_indices, cameras)

    def _encode_with_stream(
        self, encoder: EncoderStream, frame_indices: list[int], cameras: list[Camera]
    ) -> EncodedFrames:
        warp_cameras = cameras
        if frame_offset := self._model.autoencoder.frame_offset:
            indices = np.minimum(
                frame_indices[frame_offset] + np.arange(len(cameras)), len(self._cameras) - 1
            )
            warp_cameras = [
                self.get_model_camera(self._cameras[index], self._layout) for index in indices.tolist()
            ]
        rows = []
        for slots in split_latent_frames(len(cameras)):
            warps = self._builder.render_geometric_references(warp_cameras[slots])
            rows.append(encode_geometric_references(self._model, warps, cameras[slots], encoder))
        fixed_images = {0: self._render_first_image(cameras[0])} if self._is_first_chunk else {}
        return EncodedFrames(rows=rows, fixed_images=fixed_images)

    def _render_first_image(self, model_camera: Camera) -> np.ndarray:
        """Return the guide render, with the start image composited over it if there is one."""
        (guide,) = self._builder.render_guides([model_camera])
        start_image = self._options.fixed_frames.get(self._cameras[0])
        return guide.rgb if start_image is None else composite_center(start_image, guide.rgb)

    def _decode_latents(
        self, decoder: DecoderStream, latents: Tensor, chunk: Chunk
    ) -> Generator[np.ndarray, None, deque[Tensor]]:
        """Yield the output frames, and return the uint8 frames (4, 3, H, W) of each of the last H latents."""
        last_groups = deque[Tensor](maxlen=self._layout.history)
        for index, latent in enumerate(latents.unbind(1)):
            group = decoder(latent).mul(255).round().byte()
            last_groups.append(group)
            images = group.permute(0, 2, 3, 1).contiguous().cpu().numpy()
            for slot, image in enumerate(images, FRAMES_PER_LATENT * index):
                if slot in chunk.output_slots:
                    yield crop_to_camera(image, chunk.cameras[slot])
        return last_groups


class WindowedVaePipeline(VaePipeline):
    """Treats each chunk as a separate clip with new VAE streams, as the released checkpoint requires."""

    def decode_chunk(self, latents: Tensor, chunk: Chunk) -> Iterator[np.ndarray]:
        window = torch.cat([chunk.conditions.history, latents], 1)
        last_groups = yield from self._decode_latents(self._model.autoencoder.create_decoder(), window, chunk)
        # Latents from the middle of a clip cannot start another clip, so the last frames are encoded again.
        encoder = self._model.create_encoder()
        self.history = torch.stack([encoder(group / 255) for group in last_groups], 1)

    def _encode_frames(self, frame_indices: list[int], cameras: list[Camera]) -> EncodedFrames:
        encoded = self._encode_with_stream(self._model.create_encoder(), frame_indices, cameras)
        if not self._is_first_chunk:
            return encoded
        # The first image is the history of the first window, rather than a fixed frame inside it.
        history = self._model.encode_images(convert_to_layout(self._model, [encoded.fixed_images[0]]))
        return replace(encoded, fixed_images={}, initial_history=history)
