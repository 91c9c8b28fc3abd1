"""Video files with the properties that cameras give them."""

from fractions import Fraction

import av


def encode_test_video(
    path,
    frames,
    fps=10,
    *,
    timestamps=None,
    creation_time=None,
    rotation=0,
    hflip=False,
    pixel_aspect=1,
    x264_params="",
):
    """Write `frames` (H, W, 3) uint8 to `path` as high-quality H.264, with a keyframe every 12 frames.

    `timestamps` counts frames; in an MP4 or MOV file, those below 0 are trimmed by an edit list. A player
    rotates the video counterclockwise by `rotation` degrees and then applies `hflip`.
    """
    with av.open(f"file:{path}", "w") as container:
        if creation_time:
            container.metadata["creation_time"] = creation_time
        options = {
            "preset": "superfast",
            "crf": "10",
            "g": "12",
            "sc_threshold": "0",
            "x264-params": x264_params,
        }
        stream = container.add_stream("libx264", fps, options=options)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = "yuv420p"
        stream.cctx.sample_aspect_ratio = Fraction(pixel_aspect)
        if rotation or hflip:
            stream.set_display_rotation(rotation, hflip=hflip)
        for timestamp, rgb in zip(timestamps or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
