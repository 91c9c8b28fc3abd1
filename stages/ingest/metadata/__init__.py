"""Readers for the metadata of a photo: EXIF, XMP and sidecar files."""
