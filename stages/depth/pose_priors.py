"""Poses that are taken unchanged from the photos' metadata."""

from stages.depth.pose_updates import PoseResult
from stages.depth.sfm.intrinsics import CameraIntrinsics
from stages.store.schema import Photo, Pose


def get_metadata_pose(photo: Photo, altitude_m: float) -> PoseResult:
    """Return the pose in the metadata of `photo`, at `altitude_m`. A missing pitch or roll is 0."""
    if photo.heading is None or photo.hfov is None:
        missing_field = "heading" if photo.heading is None else "hfov"
        return PoseResult(
            failure=f"it has no {missing_field}; add that to photos.csv, or solve it with --poses auto"
        )
    intrinsic_fields = {"hfov": photo.hfov}
    if photo.projection == "fisheye":
        intrinsic_fields = CameraIntrinsics.from_metadata(photo).to_pose_fields(photo)
    pose = Pose(
        id=photo.id,
        method="given",
        lat=photo.lat,
        lon=photo.lon,
        alt=altitude_m,
        heading=photo.heading,
        pitch=photo.pitch or 0.0,
        roll=photo.roll or 0.0,
        **intrinsic_fields,
    )
    return PoseResult(pose=pose)
