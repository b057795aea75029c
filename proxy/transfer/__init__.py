"""Moves conversations between stores and files."""
