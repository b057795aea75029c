"""Encryption at rest, as a wrapper round any store."""
