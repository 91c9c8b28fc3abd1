"""The retrieval of the released checkpoint: the photo closest to each anchor frame, with no coverage test."""

from collections.abc import Sequence

import numpy as np

from stages.geometry.cameras import Camera, View
from stages.geometry.framing import find_closest_view, get_facing_camera
from stages.geometry.panorama import look
from stages.grounding.retriever import Reference, ViewProvider

ReferenceSlots = Sequence[Reference | None]
"""The references of a chunk. None is an empty slot."""


def retrieve_anchored_references(
    street: ViewProvider, cameras: Sequence[Camera], count: int
) -> ReferenceSlots:
    """Return a reference from `street` for the end of each of `count` equal segments of the path `cameras`.

    The slot of a reference that repeats an earlier one stays empty.
    """
    slots: list[Reference | None] = []
    for index in np.linspace(0, len(cameras) - 1, count + 1, dtype=int)[1:].tolist():
        camera = cameras[index]
        reference = _create_reference(find_closest_view(street.views([camera]), camera), camera, index)
        is_duplicate = any(
            slot and slot.id == reference.id and np.allclose(slot.camera.rotation, reference.camera.rotation)
            for slot in slots
        )
        slots.append(None if is_duplicate else reference)
    return slots


def retrieve_forward_reference(street: ViewProvider, camera: Camera) -> Reference:
    """Return the closest photo of `street` in front of `camera`, or the closest of all if there is none."""
    views = street.views([camera])
    forward_views = [view for view in views if (view.camera.position - camera.position) @ camera.forward > 0]
    return _create_reference(find_closest_view(forward_views or views, camera), camera, 0)


def _create_reference(view: View, target: Camera, camera_index: int) -> Reference:
    camera = get_facing_camera(view, target)
    rgb = look(view.rgb, view.camera, camera)
    return Reference(id=view.id, camera=camera, rgb=rgb, camera_index=camera_index)
