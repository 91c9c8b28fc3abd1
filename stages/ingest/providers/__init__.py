"""Street images from Panoramax and Mapillary, inside a bounding box or along a route."""

from stages.ingest.providers.download import ProviderSource, open_provider

__all__ = ["ProviderSource", "open_provider"]
