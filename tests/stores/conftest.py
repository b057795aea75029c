import pytest

from middleware.stores import create_store


@pytest.fixture
async def make():
    """Builds stores, unopened, and closes them after the test."""
    stores = []

    def make(url, **options):
        stores.append(create_store(url, **options))
        return stores[-1]

    yield make
    for store in stores:
        await store.close()


@pytest.fixture
def connect(make, store_target):
    """Opens one more store on the test's database."""

    async def connect(**options):
        store = make(store_target.url, cache=store_target.cache, **options)
        await store.open()
        return store

    return connect


@pytest.fixture
async def store(connect):
    return await connect()
