"""Running the ingest stage as the command line does, without a detector."""

from stages.ingest import IngestSettings, run


def ingest_unblurred(db, *sources, **settings):
    """Ingest `sources` into `db` with blurring off. An invalid setting raises InputError."""
    return run(db, sources, IngestSettings.load(blur=False, **settings))
