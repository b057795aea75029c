import pytest


@pytest.fixture
def replicas(serve, store, store_target):
    """Two servers on one store, or one twice where a store serves only one process."""

    def start(*args, **settings):
        first = serve(*args, store=store, **settings)
        is_shared = store_target.name not in ("memory", "file")
        return first, serve(*args, store=store, **settings) if is_shared else first

    return start
