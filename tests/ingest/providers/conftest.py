from pathlib import Path

import pytest

from tests.support.ingestion import ingest_unblurred
from tests.support.photos import SEOUL
from tests.support.provider_server import CAPTURE_TIME, TOKEN, ServedImage, run_provider_server


@pytest.fixture(params=["panoramax", "mapillary"])
def provider(request):
    return request.param


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("MAPILLARY_TOKEN", TOKEN)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with run_provider_server() as server:
        server.images = [
            ServedImage(id, SEOUL[0], SEOUL[1] + id * 5e-5, CAPTURE_TIME + id) for id in range(1, 5)
        ]
        yield server


@pytest.fixture
def settings(server):
    return {"api": server.url, "bbox": "126.97,37.56,126.985,37.57", "retry_wait_s": 0, "retries": 3}


@pytest.fixture
def ingest_provider(db, settings):
    return lambda provider, **overrides: ingest_unblurred(db, Path(provider), **settings | overrides)
