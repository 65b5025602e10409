"""The web service: upload, browse, search."""
