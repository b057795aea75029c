"""A short way to write a long set of names."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())
