"""`sqlite://`: one file in WAL mode, which several processes may share."""
