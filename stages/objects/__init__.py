"""Vehicles and people as objects apart from the static street: their tracking and their rendering.

This module imports nothing, so that a stage can check whether its tracks are current without numba or OpenCV.
"""

TRACKING_VERSION = 1
"""Stored tracks become stale when this changes."""
