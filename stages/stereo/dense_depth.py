"""The entry points of dense depth estimation.

Their imports are deferred, so that a command with no work to do never loads scipy or numba.
"""

from collections.abc import Collection, Iterable, Iterator

from stages.errors import InputError
from stages.geometry.cameras import DepthMap
from stages.stereo.method import resolve_depth_method
from stages.stereo.settings import StereoReport, StereoSettings
from stages.store.database import Database
from stages.workers import LOCAL_WORKERS, Workers


def densify(db: Database, settings: StereoSettings, workers: Workers = LOCAL_WORKERS) -> StereoReport:
    """Compute and store the depth map of every posed photo whose map is missing, corrupt or stale."""
    from stages.stereo.depth_updates import plan_depth_update

    return plan_depth_update(db, resolve_depth_method(db, settings), workers).run(workers)


def estimate(
    db: Database, ids: Iterable[str], settings: StereoSettings, exclude: Collection[str] = ()
) -> Iterator[tuple[str, DepthMap]]:
    """Yield the id and depth map of each photo in `ids` without storing anything.

    No pixel of a photo in `exclude` is read. Raises InputError if one of `ids` is excluded or has no pose.
    """
    from stages.stereo.estimator import DepthEstimator
    from stages.stereo.view_selection import load_view_selector

    ids = list(ids)
    selector = load_view_selector(db, settings, exclude, near_ids=ids)
    indices = selector.find_photo_indices(ids)
    if (indices < 0).any():
        raise InputError(
            f"Cannot estimate the depth of photo {ids[indices.argmin()]}: it has no pose or is excluded."
        )
    return DepthEstimator(db, settings, selector.build_task(indices), exclude).iter_depth_maps(ids)
