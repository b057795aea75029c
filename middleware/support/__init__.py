"""Plumbing that knows nothing of conversations: JSON, deadlines, threads and settings."""
