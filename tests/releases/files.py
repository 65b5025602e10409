"""The files in a release's folder. scripts/freeze_release.py writes them."""

from pathlib import Path

RELEASES = Path(__file__).parent

BUNDLE = "incident.oom.zip"
DATABASE = "store.sqlite"
SURFACE = "surface.json"
CONTENTS = "contents.json"  # What the release itself read from its bundle and its database.
