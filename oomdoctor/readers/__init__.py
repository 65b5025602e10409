"""Files to incidents. One module a format, chosen by content; the quirks of versions end here."""

from oomdoctor.readers.files import read_file

__all__ = ["read_file"]
