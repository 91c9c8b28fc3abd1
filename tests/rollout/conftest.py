from tests.support.large_models import city_db, drive, release_directory  # noqa: F401
