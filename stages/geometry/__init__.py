"""Cameras, geodesy, panoramas and novel-view rendering. docs/architecture.md defines axes and units."""
