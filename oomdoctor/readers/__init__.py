"""Files to incidents. One module a format, chosen by content; the quirks of versions end here."""

from oomdoctor.readers.files import InputFile, read_file

__all__ = ["InputFile", "read_file"]
