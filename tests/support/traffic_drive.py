"""Drives through the synthetic city's traffic, tracked from exact masks, with the true frames in between."""

from dataclasses import dataclass, replace
from functools import cache

from stages.geometry.instances import ViewObjects
from stages.objects.tracking import TrackingPhoto, track_objects
from stages.synth import City

FPS = 4
SPEED = 9.0  # meters per second
TRAFFIC_SEED = 1
START_TIME = 1.7e9


@dataclass
class Drive:
    city: City
    photos: list  # RenderedFrame
    views: list  # one per photo, with its tracks
    targets: list  # RenderedFrame, each halfway between two photos


@cache
def record_drive(seed, is_panorama=False, photo_count=7):
    """Take a photo every 4.5 m, with a pinhole camera that faces forward or with a panoramic one."""
    city = City(seed, 80)
    photo_lens = (1024, 512, 360) if is_panorama else (480, 272, 75)
    cameras = [
        city.camera(10 + index * SPEED / FPS, *((320, 180, 70) if index % 2 else photo_lens))
        for index in range(2 * photo_count - 1)
    ]
    frames = list(city.film(cameras, FPS, traffic=TRAFFIC_SEED))
    photos = frames[::2]
    inputs = [
        TrackingPhoto(
            photo.view(f"photo {rank}"), photo.instances, START_TIME + 2 * rank / FPS, "front", rank
        )
        for rank, photo in enumerate(photos)
    ]
    tracks = track_objects(inputs)
    views = [
        replace(item.view, objects=ViewObjects(item.instances.labels, tracks[item.view.id], item.sequence))
        for item in inputs
    ]
    return Drive(city=city, photos=photos, views=views, targets=frames[1::2])
