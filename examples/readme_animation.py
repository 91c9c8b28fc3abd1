"""Render the README's animation with the bundled model.

Usage: python examples/readme_animation.py docs/street.webp
"""

import sys
import tempfile

import numpy as np
from PIL import Image

from stages import index, synth
from stages.grounding import Street
from stages.rollout import WorldModel
from stages.store.database import Database

PROMPTS_BY_FRAME = {0: "", 13: "a flooded street", 45: "tsunami", 77: "snow", 93: "at night"}
FRAME_COUNT = 109
FPS = 12
LENGTH_M = 40


def main(output_path: str) -> None:
    city = synth.City(0, LENGTH_M)
    cameras = [city.camera(along_m, 640, 360, 80) for along_m in np.linspace(2, 34, FRAME_COUNT)]
    settings = synth.SynthSettings(length_m=LENGTH_M, dates=1, spacing_m=5, clips=0, panorama_width=3072)
    with tempfile.TemporaryDirectory() as root:
        db = Database.create(root)
        synth.run(db, settings)
        index.run(db)
        frames = WorldModel.load().stream(Street(db, city.frame), cameras, prompt=PROMPTS_BY_FRAME, fps=FPS)
        first_image, *other_images = map(Image.fromarray, frames)
    first_image.save(
        output_path, save_all=True, append_images=other_images, duration=1000 / FPS, loop=0, quality=45
    )


if __name__ == "__main__":
    main(sys.argv[1])
