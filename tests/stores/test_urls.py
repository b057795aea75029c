import subprocess
import sys

import pytest

from middleware.errors import ConfigError
from middleware.stores import create_store, single_process


@pytest.mark.parametrize(
    "url",
    [
        "",
        "hunter2",
        "mongodb://u:hunter2@127.0.0.1",
        "sqlite://name",
        "sqlite:///",
        "sqlite:///:memory:",
        "file://relative",
        "mysql://u:hunter2@127.0.0.1",
        "mysql://u:hunter2/x@127.0.0.1/db",
        "mysql://u:hunter2@127.0.0.1/db?typo=1",
        "mysql://u:1/?hunter2=@127.0.0.1/db",
        "mysql://u:hunter2@127.0.0.1/db?ssl=maybe",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@127.0.0.1/name",
        "redis://:hunter2@127.0.0.1?typo=1",
    ],
)
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(ConfigError, match=r"^store\.url: ") as raised:
        create_store(url)
    assert "hunter2" not in str(raised.value)


def test_an_unknown_mysql_option_is_named():
    with pytest.raises(ConfigError, match="`sslaccept` is not a known option"):
        create_store("mysql://u:hunter2@127.0.0.1/db?charset=utf8mb4&sslaccept=strict")


async def test_a_bad_postgresql_url_is_refused_on_opening(make):
    with pytest.raises(ConfigError, match=r"^store\.url: expected postgresql://"):
        await make("postgres://u:hunter2@127.0.0.1:port/db").open()


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("memory://", {"cache": "redis://127.0.0.1"}),
        ("sqlite:///a", {"cache": "memory://"}),
        ("sqlite:///a", {"cache": "redis://127.0.0.1:port"}),
        ("memory://", {"ttl": 0}),
    ],
)
def test_a_bad_option_is_named(url, options):
    with pytest.raises(ConfigError, match=rf"^store\.{next(iter(options))}: "):
        create_store(url, **options)


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"),
    [("postgres", "asyncpg", "postgresql"), ("mariadb", "asyncmy", "mysql"), ("rediss", "redis", "redis")],
)
def test_a_missing_driver_names_its_install_command(scheme, driver, extra):
    script = f"""
import sys; sys.modules["{driver}"] = None
from middleware.stores import create_store
create_store("sqlite:///a")
create_store("{scheme}://127.0.0.1/0")"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert errors.endswith(f'pip install ".[{extra}]"\n')


async def test_paths_are_relative_to_the_base_and_untouched_until_opened(make, tmp_path):
    urls = ["sqlite:///data/a.db", f"sqlite:///{tmp_path}/b.db", f"file://{tmp_path}/my%20files"]
    stores = [make(url, base=tmp_path / "base") for url in urls]
    assert not list(tmp_path.iterdir())
    for store in stores:
        await store.open()
    assert all((tmp_path / name).exists() for name in ("base/data/a.db", "b.db", "my files/format"))


def test_which_stores_serve_one_process():
    urls = ["memory://", "file:///a", "sqlite:///a", "redis://", "postgresql://", "mysql://"]
    assert list(filter(single_process, urls)) == urls[:2]
