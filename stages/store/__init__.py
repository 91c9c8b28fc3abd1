"""The database directory. Only this package knows its file names and formats; see docs/database.md."""
