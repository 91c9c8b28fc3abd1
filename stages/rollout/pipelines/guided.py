"""The pipeline of the small models: each frame is its guide render with a predicted gain and offset."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import cv2
import numpy as np
import torch
from torch import Tensor

from stages.geometry.cameras import Camera
from stages.model.config import FRAMES_PER_LATENT, Layout
from stages.model.guided_decoder import GuidedDecoder
from stages.model.video_model import GuidedModel
from stages.rollout.encoding import encode_renders
from stages.rollout.pipelines.base import Chunk, ChunkPipeline, EncodedFrames, split_latent_frames
from stages.scenarios.image_ops import resize_into
from stages.utils.threading import limit_torch_threads, map_torch_in_threads


class GuidedPipeline(ChunkPipeline[GuidedModel]):
    """Parallelizes over frames, with one torch thread each, so that no result depends on the core count."""

    @staticmethod
    def get_model_camera(camera: Camera, layout: Layout) -> Camera:
        return camera

    def limit_threads(self) -> AbstractContextManager[None]:
        return limit_torch_threads()

    def decode_chunk(self, latents: Tensor, chunk: Chunk) -> Iterator[np.ndarray]:
        decoder = self._model.decoder
        history_length = self._layout.history
        history = latents[:, [0] * history_length] if self.history is None else self.history
        video = torch.cat([history, latents], 1)
        self.history = video[:, -history_length:]
        with self.limit_threads():
            codes, features = decoder.decode_latents(
                video[:, history_length - 1 :], chunk.conditions.guide[:, history_length - 1 :]
            )

        def decode_slot(slot: int) -> np.ndarray:
            gain, offset = predict_gain_and_offset(
                decoder, chunk.guide_layers[slot], codes[slot], features[slot]
            )
            return apply_gain_and_offset(chunk.guide_images[slot], gain, offset)

        return map_torch_in_threads(decode_slot, zip(chunk.output_slots))

    def _encode_frames(self, frame_indices: list[int], cameras: list[Camera]) -> EncodedFrames:
        options = self._options
        guides = self._builder.render_guides(cameras)
        warps = self._builder.render_geometric_references(cameras)
        times_s = [index / options.fps for index in frame_indices]
        calls = (
            (
                self._model,
                guides[slots],
                warps[slots],
                times_s[slots],
                options.decoder_pixel_count,
                torch.float16,
            )
            for slots in split_latent_frames(len(cameras))
        )
        rows, layer_groups = zip(*map_torch_in_threads(encode_renders, calls), strict=True)
        return EncodedFrames(
            rows=rows,
            fixed_images={
                index: options.fixed_frames[camera]
                for index, camera in enumerate(cameras[::FRAMES_PER_LATENT])
                if camera in options.fixed_frames
            },
            guide_images=[guide.rgb for guide in guides],
            guide_layers=[layers for group in layer_groups for layers in group],
        )


def predict_gain_and_offset(
    decoder: GuidedDecoder, layers: Tensor, code: Tensor, features: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gain and offset (3, H, W) of one frame with the feature `layers` (C, H, W).

    `code` and `features` are that frame's results of `decoder.decode_latents`.
    """
    size = layers.shape[1:]
    features = resize_into(features.new_empty(1, len(features), *size), features[None])
    gain, offset = decoder.mix_layers(layers[None].flatten(2), code[None], features.flatten(2))
    return gain[0].unflatten(1, size), offset[0].unflatten(1, size)


def apply_gain_and_offset(image: np.ndarray, gain: Tensor, offset: Tensor) -> np.ndarray:
    """Return the uint8 `image` (H, W, 3) times `gain` plus 255 times `offset`, both upsampled from (3, h, w).

    OpenCV upsamples faster than torch.
    """
    scale, shift = (
        cv2.resize(cv2.merge(list(values.cpu().numpy())), image.shape[1::-1])
        for values in (gain, 255 * offset)
    )
    scale *= image
    return cv2.add(scale, shift, dtype=cv2.CV_8U)
