"""Readers and writers of the external file formats that several stages share: routes, CSV, GPX and video."""
