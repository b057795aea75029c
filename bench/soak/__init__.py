"""Mixes faults into traffic, then checks the store against what clients were told. Exits 1 on a miss."""
