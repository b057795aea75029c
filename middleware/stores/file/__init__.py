"""`file://`: a folder with one readable, append-only file for each conversation."""
