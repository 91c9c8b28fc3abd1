"""Where a video goes, and the two files that go with it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from stages.errors import InputError
from stages.generate.frame_files import FRAME_PATTERN, get_frame_name, is_recorded_frame
from stages.store.files import read_record, settle
from stages.store.records import Photo
from stages.store.stamps import stamp

_CREDITS_HEADER = "Made with swm from these photos."

Stamps = dict[str, str | None]
"""Of files, by name."""


@dataclass(frozen=True)
class Output:
    """An MP4 file or a folder of PNG frames."""

    path: Path
    is_folder: bool

    @classmethod
    def named(cls, out: str | Path) -> "Output":
        path = Path(out).expanduser()
        is_folder = str(out).endswith(("/", os.sep)) or path.is_dir()
        if not is_folder and path.suffix.lower() != ".mp4":
            raise InputError(f"--out must be FILE.mp4, or FOLDER/ with the slash for PNG frames, not {out}.")
        return cls(path, is_folder)

    @classmethod
    def numbered(cls, folder: Path, stem: str) -> Iterator["Output"]:
        """STEM.mp4, STEM-2.mp4 and so on."""
        names = (f"{stem}-{number}.mp4" if number > 1 else f"{stem}.mp4" for number in count(1))
        return (cls(folder / name, False) for name in names)

    @property
    def folder(self) -> Path:
        return self.path if self.is_folder else self.path.parent

    @property
    def cameras(self) -> Path:
        return self._beside("cameras.geojson")

    @property
    def credits(self) -> Path:
        return self._beside("credits.txt")

    def existing(self) -> list[Path]:
        """The files of the output that is here. In a directory, only frames that swm wrote count."""
        pictures = self._list_recorded_frames() if self.is_folder else [self.path]
        return [file for file in (*pictures, self.cameras, self.credits) if os.path.lexists(file)]

    def stamps(self) -> Stamps:
        return {file.name: stamp(file) for file in self.existing()}

    def foreign(self, *own: Stamps) -> list[Path]:
        """The existing files, but for those that are `own` and unchanged."""
        return [file for file in self.existing() if all(one.get(file.name, "") != stamp(file) for one in own)]

    def check(self, *own: Stamps) -> None:
        if foreign := self.foreign(*own):
            raise InputError(f"{foreign[0]} exists. Choose another --out, or add --overwrite.")

    def check_user_files(self, frame_count: int) -> None:
        """Refuse if `frame_count` frames and their sidecar files would replace a file of the user's."""
        if not self.is_folder:
            return
        recorded = set(self._list_recorded_frames())
        if self._has_swm_credits():
            recorded.add(self.credits)
        if recorded:  # the cameras may have been edited, so their content does not identify them
            recorded.add(self.cameras)
        frames = (self.path / get_frame_name(index) for index in range(frame_count))
        for file in (*frames, self.cameras, self.credits):
            if file not in recorded and os.path.lexists(file):
                raise InputError(
                    f"{file} is not a file that swm recorded, and the video would replace it. "
                    "Move it, or choose another --out."
                )

    def check_folder(self) -> None:
        above = next(path for path in (self.folder, *self.folder.absolute().parents) if path.exists())
        if not above.is_dir() or not os.access(above, os.W_OK):
            raise InputError(f"Cannot write {self.path}: {above} is not a folder that you can write to.")

    def take(self, draft: "Output", own: Stamps) -> None:
        """Move here what is left of a finished draft with the files `own`. The first picture comes last."""
        if self.is_folder:
            for frame in self._list_recorded_frames():
                if frame.name not in own:
                    frame.unlink()
        places = {draft.path: self.path, draft.cameras: self.cameras, draft.credits: self.credits}
        for file in reversed(draft.existing()):
            settle(file, places.get(file, self.path / file.name))

    def _list_recorded_frames(self) -> list[Path]:
        files = sorted(self.path.glob(FRAME_PATTERN))
        camera_count = self._count_cameras() if files and self._has_swm_credits() else 0
        return [file for file in files if is_recorded_frame(file, camera_count)]

    def _has_swm_credits(self) -> bool:
        return self.credits.is_file() and self.credits.read_bytes().startswith(_CREDITS_HEADER.encode())

    def _count_cameras(self) -> int:
        try:
            return len(read_record(self.cameras, ["features"])["features"])
        except (OSError, ValueError, TypeError):
            return 0

    def _beside(self, name: str) -> Path:
        return self.path / name if self.is_folder else self.path.with_suffix(f".{name}")


def write_credits(file: Path, photos: Iterable[Photo]) -> None:
    names = defaultdict(list)
    for photo in photos:
        names[photo.author or "Author not recorded", photo.licence or "licence not recorded"].append(
            photo.name
        )
    parts = [_CREDITS_HEADER]
    parts += [
        "\n  ".join([f"{author} ({licence})", *sorted(files)])
        for (author, licence), files in sorted(names.items())
    ]
    file.write_text("\n\n".join(parts) + "\n", encoding="utf-8", errors="replace")
