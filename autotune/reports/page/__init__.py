"""The HTML report. Drawing it needs the `report` extra, so commands import it only then."""
