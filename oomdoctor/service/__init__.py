"""The team's server: upload, browse and search. Its web modules need the `server` extra."""
