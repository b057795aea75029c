"""Owners, notes, usage, erasures, receipts and encryption, as format 2 stores them."""

import shutil

from tests.harness import ROOT

DATA = ROOT / "tests" / "data" / "format2"
KEY = "Sx6go6ScK+jv+f1OZoSqSJTFzvZlkbYM40/pIHd6Vqk="  # It opens only this fixture.


def check_and_continue(client, provider):
    assert client.listed(user="ada") == ["first", "second"]
    assert client.get("users/ada")["usage"] == {"input_tokens": 21, "cached_tokens": 12, "output_tokens": 9}
    assert client.stored("first") == ["The geranium is red.", "A1", "A2"]
    reply = client.messages("second")[-1]["id"]
    assert client.get(f"conversations/second/messages/{reply}/context")["route"] == "main"
    client.as_user("ada").say("U4", id="first")
    assert "Likes tea." in provider.prompt[0]["content"]
    assert provider.prompt[4]["content"] == "[Erased]"


def test_an_export(cli, serve, provider):
    cli("import", str(DATA / "users.jsonl"))
    check_and_continue(serve(), provider)


def test_an_encrypted_store(serve, provider, tmp_path):
    folder = shutil.copytree(DATA / "encrypted", tmp_path / "encrypted")
    check_and_continue(serve(store={"url": f"file://{folder}", "encryption_keys": [KEY]}), provider)
