"""What was stored before there were users."""

from tests.provider import brief
from tests.servers import on
from tests.stores.test_formats import load_format_1
from tests.users.test_erasing_messages import erase, held_by, id_of


@on("file", "sqlite", "redis", "postgresql")
def test_it_is_unowned_and_can_be_found_taken_and_erased(serve, store, store_target, provider, tmp_path):
    load_format_1(store_target, tmp_path)
    client = serve(store=store, auth={"keys": {"default": ["test-key"]}})
    (row,) = client.get("conversations", q="oslo")["data"]
    assert (row["id"], row["user"], row["turns"], row["usage"]["input_tokens"]) == ("c", None, 5, 0)
    token = client.http.post("/v1/users/ada/tokens").json()["token"]
    assert client.with_key(token).http.get("/v1/conversations/c").status_code == 404

    assert "A story?" in held_by(store_target, tmp_path)
    erase(client, id_of(client, "A story?"))
    assert "A story?" not in held_by(store_target, tmp_path)

    client.as_user("ada").say("U6")
    assert "Fold it" in brief(provider.prompt)
    assert client.with_key(token).listed() == ["c"]
    client.http.delete("/v1/users/ada").raise_for_status()
    assert "Fold it" not in held_by(store_target, tmp_path)
