"""`swm index`"""

from swm_cli import display, options


def run_index(db: options.DatabaseDirectory = None, as_json: options.AsJson = False) -> None:
    """Build the spatial index of the photos that have a pose and a depth map."""
    from stages import index
    from stages.store.database import Database, locate_database

    with display.show_progress():
        report = index.run(Database(locate_database(db)))
    summary = f"Indexed {report.photos} photos as {report.views} views; capture sessions: {report.captures}."
    if report.left_out:
        summary += f" Photos without a pose or a depth map: {report.left_out}."
    display.show_result(report, summary, as_json)
