"""Backscroll's benchmarks. Everything runs on loopback: see `python -m bench --help`."""
