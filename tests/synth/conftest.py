import pytest

from stages.synth import City


@pytest.fixture(scope="session")
def city():
    """A city whose route has two corners."""
    return City(seed=11, length_m=200)
