"""One directory of photos, and the sidecar files that apply to it. Both are read lazily.

Each has a `signature`, which needs only file metadata, and a `fingerprint`, which may need to parse sidecar
files but changes less often. The scan cache compares them in that order.
"""

import hashlib
import os
import pickle
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from stages.formats.values import normalize_text
from stages.ingest.image_decoding import IMAGE_SUFFIXES
from stages.ingest.metadata.image_header import read_image_tags
from stages.ingest.metadata.mapillary import read_description_file
from stages.ingest.metadata.photos_csv import read_photos_csv
from stages.ingest.metadata.sidecars import SidecarEntry, match_entries
from stages.ingest.source import Capture, Skipped, Tags, TransientSkip, UnusableImageError
from stages.ingest.sources.listing import DirectoryListing
from stages.utils.hashing import FileSignature, compute_fingerprint, hash_file_signatures

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm"}

_NO_TAGS = Tags()
_UNSUPPORTED_VIDEO_SUFFIXES = ".avi", ".360", ".insv"
_RAW_SUFFIXES = ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".gpr", ".insp"
_UNSUPPORTED_IMAGE_SUFFIXES = *_RAW_SUFFIXES, ".avif", ".jxl", ".bmp", ".gif"
_SKIP_REASONS_BY_SUFFIX = {
    **dict.fromkeys(VIDEO_SUFFIXES, "it is a video; name it as a source of its own, with --gpx"),
    **dict.fromkeys(_UNSUPPORTED_VIDEO_SUFFIXES, "this video format is not supported; export it as MP4"),
    **dict.fromkeys(_UNSUPPORTED_IMAGE_SUFFIXES, "this format is not supported; export it as JPEG"),
}
_MEDIA_SUFFIXES = *IMAGE_SUFFIXES, *_SKIP_REASONS_BY_SUFFIX


class SidecarFile:
    """The photos.csv or Mapillary description at `path`, whose entries can name files in `listings`."""

    def __init__(self, path: Path, listings: list[DirectoryListing], encoding: str) -> None:
        self.path = path
        self._listings = listings
        self._encoding = encoding

    def __len__(self) -> int:
        return len(self.skipped)

    @cached_property
    def signature(self) -> str:
        """It also covers the file names below, since a new file can change what an entry refers to."""
        names = [(listing.directory, _hash_names(listing.file_names)) for listing in self._listings]
        return compute_fingerprint(self.path, hash_file_signatures(self.path.parent, [self.path.name]), names)

    @property
    def fingerprint(self) -> str:
        return self.signature

    @property
    def skipped(self) -> list[Skipped]:
        """The entries that match no photo."""
        return self._matches[1]

    def get_entries(self, directory: Path) -> dict[str, SidecarEntry]:
        """Return the entries of the photos directly in `directory`, by file name."""
        pickled_entries = self._matches[0].get(directory)
        return pickle.loads(pickled_entries) if pickled_entries else {}

    @cached_property
    def _matches(self) -> tuple[dict[Path, bytes], list[Skipped]]:
        """The entries of each directory are pickled, which takes a fifth of the memory."""
        listings = {
            _format_prefix(listing.directory, self.path.parent): listing for listing in self._listings
        }
        files = (
            prefix + name
            for prefix, listing in listings.items()
            for name in _filter_photos(listing.file_names)
        )
        is_json = self.path.suffix.lower() == ".json"
        entries = read_description_file(self.path) if is_json else read_photos_csv(self.path, self._encoding)
        matches, unmatched = match_entries(entries, files)
        entries_by_prefix: dict[str, dict[str, SidecarEntry]] = defaultdict(dict)
        while matches:
            file, entry = matches.popitem()
            parent, separator, name = file.rpartition("/")
            entries_by_prefix[parent + separator][name] = entry
        pickled_entries = {
            listings[prefix].directory: pickle.dumps(entries_by_name)
            for prefix, entries_by_name in entries_by_prefix.items()
        }
        return pickled_entries, unmatched


class PhotoDirectory:
    """The photos directly in the directory of `listing`, which is `root` or lies below it.

    `selected_names` restricts them to those files, and `only_described` to the files that have a sidecar
    entry. Later `sidecars` override earlier ones.
    """

    def __init__(
        self,
        listing: DirectoryListing,
        root: Path,
        sidecars: list[SidecarFile],
        selected_names: Sequence[str] = (),
        only_described: bool = False,
    ) -> None:
        self.path = listing.directory
        self.prefix = _format_prefix(self.path, root)
        self.skipped: list[Skipped] = []
        if listing.error and not only_described:
            self.skipped.append(TransientSkip(normalize_text(self.prefix.rstrip("/") or "."), listing.error))
        self._file_names = listing.file_names
        self._sidecars = sidecars
        self._selected_names = selected_names
        self._only_described = only_described

    def __len__(self) -> int:
        return len(self.skipped) + len(self.list_photo_names())

    @cached_property
    def signature(self) -> str:
        """It changes if any capture may have changed, and costs one stat call per file."""
        return compute_fingerprint(self._files_signature, [sidecar.signature for sidecar in self._sidecars])

    @cached_property
    def fingerprint(self) -> str:
        """Unlike `signature`, it does not depend on the sidecar entries of other directories."""
        digest = hashlib.sha256(self._files_signature.encode())
        for name, entries in sorted(_get_cached_entries(self).items()):
            for entry in entries:
                values = name, entry.tags, entry.blurred, entry.error and (entry.location, entry.error)
                digest.update(repr(values).encode())
        return digest.hexdigest()

    def list_photo_names(self, is_described: bool | None = None) -> list[str]:
        """Return the file names. `is_described` selects those with, or those without, a sidecar entry."""
        if self._selected_names:
            names = [
                name for name in self._selected_names if not _is_mask(name) and not name.startswith("._")
            ]
        elif self._only_described:
            names = list(_get_cached_entries(self))
        else:
            names = _filter_photos(self._file_names)
        if is_described is None:
            return names
        entries = _get_cached_entries(self)
        return [name for name in names if (name in entries) == is_described]

    def create_capture(self, name: str, overrides: Tags | None = None, defaults: Tags = _NO_TAGS) -> Capture:
        """Read the metadata of the file `name`, or raise UnusableImageError.

        In order of precedence, its tags come from `overrides`, the sidecar files, the header and `defaults`.
        """
        path = self.path / name
        if reason := _SKIP_REASONS_BY_SUFFIX.get(path.suffix.lower()):
            raise UnusableImageError(reason)
        sidecar_tags = _NO_TAGS
        is_blurred = False
        for entry in _get_cached_entries(self).get(name, ()):
            if entry.error:
                raise UnusableImageError(f"{entry.location}: {entry.error}")
            sidecar_tags |= entry.tags
            is_blurred = entry.blurred
        tags, crop = read_image_tags(path, sidecar_tags | overrides if overrides else sidecar_tags, defaults)
        return Capture(
            name=normalize_text(self.prefix + name),
            origin=str(path),
            version=FileSignature.from_path(path).format_version(),
            group=str(self.path),
            tags=tags,
            fetch=lambda: path,
            crop=crop,
            mask=self._find_mask(path),
            blurred=is_blurred,
        )

    def _find_mask(self, photo_path: Path) -> Path | None:
        for prefix in (f"{photo_path.name}.", f"{photo_path.stem}.", "") if self._mask_names else ():
            if mask_name := self._mask_names.get(_fold_name(f"{prefix}mask.png")):
                return self.path / mask_name
        return None

    @cached_property
    def _mask_names(self) -> dict[str, str]:
        return {_fold_name(name): name for name in self._file_names if _is_mask(name)}

    @cached_property
    def _files_signature(self) -> str:
        names = [*self._file_names, *self._selected_names]
        reasons = [skip.reason for skip in self.skipped]
        selection = self.prefix, len(self._selected_names), self._only_described, reasons
        return compute_fingerprint(
            self.path, selection, _hash_names(names), hash_file_signatures(self.path, names)
        )

    def _collect_entries(self) -> dict[str, list[SidecarEntry]]:
        entries = defaultdict(list)
        for sidecar in self._sidecars:
            for name, entry in sidecar.get_entries(self.path).items():
                entries[name].append(entry)
        return dict(entries)


# The cache is shared by all directories, so that only the recent ones keep their entries unpickled.
_get_cached_entries = lru_cache(32)(PhotoDirectory._collect_entries)


def _hash_names(names: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("/".join(names))).hexdigest()


def _format_prefix(directory: Path, root: Path) -> str:
    return "".join(f"{component}/" for component in directory.parts[len(root.parts) :])


def _filter_photos(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(_MEDIA_SUFFIXES) and not _is_mask(name)]


def _is_mask(name: str) -> bool:
    return f".{name.lower()}".endswith(".mask.png")


def _fold_name(name: str) -> str:
    return normalize_text(name).casefold()
