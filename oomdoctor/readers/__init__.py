"""Files to incidents. One module a format, chosen by content; the quirks of versions end here."""
