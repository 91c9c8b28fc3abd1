"""Recognition of driving datasets by their directory layout."""

from bisect import bisect_left
from pathlib import Path

from stages.ingest.driving.carla_shards import read_shard
from stages.ingest.driving.kitti import read_kitti
from stages.ingest.driving.recording import Recording
from stages.ingest.driving.waymo import read_waymo
from stages.ingest.sources.listing import DirectoryListing

_READERS_BY_SUFFIX = {".parquet": read_waymo, ".tar": read_shard}


def find_recordings(path: Path, tree: list[DirectoryListing]) -> list[Recording]:
    """Return the recording at `path`, or the recordings up to two directory levels below it.

    `tree` is the recursive listing of `path`. It is empty if `path` is not a directory.
    """
    if not tree:
        is_recording = path.suffix in _READERS_BY_SUFFIX and path.is_file()
        return [Recording(path, _READERS_BY_SUFFIX[path.suffix])] if is_recording else []
    kitti_drives = []
    waymo_segments = []
    carla_shards = []
    for directory, file_names, _ in tree:
        depth = len(directory.parts) - len(tree[0].directory.parts)
        if directory.name == "oxts" and 0 < depth <= 3:
            kitti_drives.append(Recording(directory.parent, read_kitti))
        elif directory.name == "camera_image" and depth <= 3:
            names = (name for name in file_names if name.endswith(".parquet"))
            waymo_segments += [Recording(directory / name, read_waymo) for name in names]
        elif depth <= 2:
            # The names are sorted, so bisection avoids scanning a large directory of photos.
            candidates = file_names[bisect_left(file_names, "carla-") : bisect_left(file_names, "carla.")]
            names = (name for name in candidates if name.endswith(".tar"))
            carla_shards += [Recording(directory / name, read_shard) for name in names]
    return [*kitti_drives, *waymo_segments, *carla_shards]
