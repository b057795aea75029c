"""A conversation as an append-only log: its format, and how it is read and written."""
