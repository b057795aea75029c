"""Redis as the store, and as a cache in front of a SQL store."""
