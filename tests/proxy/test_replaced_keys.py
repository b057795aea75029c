"""Under `auth.forward`, a new key takes over an old one's conversations."""

import os
import subprocess

from tests.harness import ROOT, eventually
from tests.provider import brief


def hash_of(key):
    """By the manual's own command."""
    manual = (ROOT / "docs" / "security.md").read_text()
    (command,) = [line for line in manual.splitlines() if "sha256sum" in line]
    return subprocess.check_output(command, shell=True, env=os.environ | {"KEY": key}, text=True).strip()


def forwarding(tenants):
    return {"forward": True, "tenants": {name: list(map(hash_of, keys)) for name, keys in tenants.items()}}


def test_a_new_key_takes_over_and_the_old_one_is_shut_out(serve, configure, provider):
    old = serve(auth={"forward": True}).with_key("old")
    new = old.with_key("new")
    old.say("U1")
    assert new.stored() == []

    configure(auth=forwarding({hash_of("old"): ["old", "new"]}))
    eventually(new.stored)
    new.say("U2")
    assert brief(provider.prompt) == ["U1", "A1", "U2"]
    assert provider.headers[-1]["authorization"] == "Bearer new"
    assert old.stored() == ["U1", "A1", "U2", "A2"]

    configure(auth=forwarding({hash_of("old"): ["newest"]}))
    eventually(lambda: len(old.with_key("newest").stored()) == 4)
    refusal = old.http.get("/v1/conversations/c/messages")
    assert (refusal.status_code, "replaced" in refusal.text) == (401, True)
    assert new.stored() == []


def test_a_named_tenant_is_opened_by_its_keys_alone(serve):
    client = serve(auth=forwarding({"ann": ["test-key", "second"], hash_of("lost"): []}))
    client.say("U1")
    assert client.with_key("second").stored() == ["U1", "A1"]
    for other in "ann", hash_of("test-key"), "stranger":
        assert client.with_key(other).stored() == []
    assert client.with_key("lost").http.get("/v1/models").status_code == 401
