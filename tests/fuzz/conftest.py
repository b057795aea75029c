import pytest

from tests.fuzz.rig import Rig


@pytest.fixture
def rig(serve, running, monkeypatch, capsysbinary, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Rig(serve, running, monkeypatch, capsysbinary)
