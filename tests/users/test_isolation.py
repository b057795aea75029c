"""Random calls by tenants, users and tokens with colliding ids, against a model of who owns what."""

import itertools
import random
import re
from dataclasses import dataclass, field

from tests.provider import user
from tests.servers import on

TENANTS = ["a", "a:b"]
USERS = ["b", "b:c", "B"]
IDS = ["c", "b", "b:c"]
MEMORY = {"policy": "window", "turns": 1, "recall": {"max_tokens": 2000, "scope": "user"}}

secrets_in = re.compile(r"secret\d+x").findall


@dataclass
class Stored:
    owner: str
    secrets: list = field(default_factory=list)


@dataclass
class Caller:
    tenant: str
    user: str
    has_token: bool
    replicas: list

    def may_open(self, stored):
        if not self.user or stored is None:
            return True
        return stored.owner == self.user or (not stored.owner and not self.has_token)

    def may_manage(self, name):
        return not self.has_token and self.user in ("", name)


class World:
    def __init__(self, replicas, provider, seed):
        self.chance = random.Random(seed)
        self.provider = provider
        self.conversations = {tenant: {} for tenant in TENANTS}
        self.notes = {tenant: {} for tenant in TENANTS}
        self.numbers = itertools.count()
        self.callers = []
        for tenant in TENANTS:
            keyed = [replica.with_key(f"key-{tenant}") for replica in replicas]
            self.callers.append(Caller(tenant, "", False, keyed))
            for name in USERS:
                token = keyed[0].http.post(f"/v1/users/{name}/tokens").json()["token"]
                self.callers.append(Caller(tenant, name, False, [each.as_user(name) for each in keyed]))
                self.callers.append(Caller(tenant, name, True, [each.with_key(token) for each in keyed]))

    def step(self):
        self.caller = caller = self.chance.choice(self.callers)
        self.id, self.name = self.chance.choice(IDS), self.chance.choice(USERS)
        self.mine = self.conversations[caller.tenant]
        self.secret = f"secret{next(self.numbers)}x"
        before, seen = self.visible(), len(self.provider.requests)
        acts = [self.chat] * 8 + [self.read] * 3 + [self.add, self.delete, self.put_note, self.erase_user]
        acts += [self.count, self.read_user, self.read_past, self.erase_message]
        shown = self.chance.choice(acts)().text + str(self.provider.requests[seen:])
        assert set(secrets_in(shown)) <= before | {self.secret}

    def check_store(self):
        for caller in self.callers:
            if not caller.user:
                client = self.chance.choice(caller.replicas)
                rows = client.get("conversations")["data"]
                found = {
                    row["id"]: Stored(row["user"] or "", secrets_in(str(client.stored(row["id"]))))
                    for row in rows
                }
                assert found == self.conversations[caller.tenant]
                for name, note in self.notes[caller.tenant].items():
                    assert client.get(f"users/{name}/note")["text"] == note

    def visible(self):
        caller = self.caller
        notes = {note for name, note in self.notes[caller.tenant].items() if caller.user in ("", name)}
        return notes.union(*(stored.secrets for stored in self.mine.values() if caller.may_open(stored)))

    def call(self, is_allowed, method, path, **request):
        response = self.chance.choice(self.caller.replicas).http.request(method, f"/v1/{path}", **request)
        assert response.status_code in ((200,) if is_allowed else (403, 404)), response.text
        return response

    def note_write(self):
        stored = self.mine.setdefault(self.id, Stored(""))
        stored.owner = stored.owner or self.caller.user
        stored.secrets.append(self.secret)

    def exists_for_caller(self):
        return self.id in self.mine and self.caller.may_open(self.mine[self.id])

    def chat(self):
        is_allowed = self.caller.may_open(self.mine.get(self.id))
        path, name = self.chance.choice(
            [("chat/completions", "messages"), ("messages", "messages"), ("responses", "input")]
        )
        body = {
            "model": "main",
            name: [user(f"geranium {self.secret}")],
            "stream": self.chance.random() < 0.5,
        }
        if path == "messages":
            body["max_tokens"] = 100
        if is_allowed:
            self.note_write()
        return self.call(is_allowed, "POST", path, json=body, headers={"X-Conversation-Id": self.id})

    def add(self):
        if is_allowed := self.exists_for_caller():
            self.note_write()
        items = [user(f"geranium {self.secret}"), {"role": "assistant", "content": "OK"}]
        return self.call(is_allowed, "POST", f"conversations/{self.id}/items", json={"items": items})

    def read(self):
        if self.chance.random() < 0.4:
            query = self.chance.choice([{}, {"q": "geranium"}, {"user": self.name}, {"prefix": "b"}])
            return self.call(True, "GET", "conversations", params=query)
        part = self.chance.choice(["", "/messages", "/items", "/context?q=geranium"])
        return self.call(self.exists_for_caller(), "GET", f"conversations/{self.id}{part}")

    def count(self):
        body = {"model": "main", "messages": [user("geranium")]}
        is_allowed, headers = self.caller.may_open(self.mine.get(self.id)), {"X-Conversation-Id": self.id}
        return self.call(is_allowed, "POST", "messages/count_tokens", json=body, headers=headers)

    def read_user(self):
        if self.chance.random() < 0.5:
            exists = self.name in self.notes[self.caller.tenant] or self.owned_by(self.name)
            return self.call(self.caller.may_manage(self.name) and exists, "GET", f"users/{self.name}/note")
        listed = self.call(not self.caller.has_token, "GET", "users")
        assert all(self.caller.may_manage(row["id"]) for row in listed.json().get("data", ()))
        return listed

    def read_past(self):
        reply = self.find_message(lambda row: row["role"] == "assistant")
        path = f"conversations/{self.id}/messages/{reply}/context"
        return self.call(self.exists_for_caller(), "GET", path)

    def erase_message(self):
        secrets = self.mine[self.id].secrets if self.id in self.mine else []
        message = self.find_message(lambda row: secrets and secrets[-1] in str(row["content"]))
        if is_allowed := self.exists_for_caller() and bool(secrets):
            self.note_write()
            del secrets[-2:]  # What `note_write` added, and the erased one.
        return self.call(is_allowed, "DELETE", f"conversations/{self.id}/items/{message}")

    def find_message(self, is_wanted):
        """The id of the latest such message, which the tenant looks up for the caller."""
        tenant = next(each for each in self.callers if each.tenant == self.caller.tenant and not each.user)
        rows = tenant.replicas[0].messages(self.id, order="desc")
        return next((row["id"] for row in rows if is_wanted(row)), "none")

    def owned_by(self, name):
        return [id for id, stored in self.mine.items() if stored.owner == name]

    def delete(self):
        if is_allowed := self.exists_for_caller():
            del self.mine[self.id]
        return self.call(is_allowed, "DELETE", f"conversations/{self.id}")

    def put_note(self):
        if is_allowed := self.caller.may_manage(self.name):
            self.notes[self.caller.tenant][self.name] = self.secret
        return self.call(is_allowed, "PUT", f"users/{self.name}/note", json={"text": self.secret})

    def erase_user(self):
        notes = self.notes[self.caller.tenant]
        owned = self.owned_by(self.name)
        if is_allowed := self.caller.may_manage(self.name) and bool(owned or self.name in notes):
            notes.pop(self.name, None)
            for id in owned:
                del self.mine[id]
        return self.call(is_allowed, "DELETE", f"users/{self.name}")


@on("sqlite", "file", "redis", "postgresql", "mysql", "cached")
def test_no_call_shows_changes_or_recalls_what_is_not_the_callers(replicas, provider, store_target):
    auth = {"keys": {tenant: [f"key-{tenant}"] for tenant in TENANTS}}
    world = World(replicas(MEMORY, auth=auth), provider, seed=store_target.name)
    for step in range(200):
        world.step()
        if step % 10 == 9:
            world.check_store()
