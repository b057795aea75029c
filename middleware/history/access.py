"""Who may open a conversation.

A conversation belongs to the first user who writes to it. To any other user it does not exist.
"""

from msgspec import Struct

from ..errors import ApiError
from ..stores import Head, Key


class Actor(Struct, frozen=True):
    """On whose behalf a call is made. With no user, it opens all of its tenant's conversations."""

    tenant: str
    user: str = ""
    is_confined: bool = False  # It is the user in person, who gets nothing of the operator's or of nobody's.

    def key(self, conversation: str) -> Key:
        return Key(self.tenant, conversation)

    def may_open(self, head: Head | None) -> bool:
        if not self.user or head is None:
            return True
        if head.user:
            return head.user == self.user
        return not self.is_confined

    def check(self, key: Key, head: Head | None) -> None:
        if not self.may_open(head):
            raise no_conversation(key.id)

    def may_act_for(self, user: str) -> bool:
        return self.user in ("", user)


class Author(Struct, frozen=True):
    """A user who has been let into a conversation, and may write to it."""

    actor: Actor
    last_erasure: int | None  # The store's token for the user, if the conversation was not yet theirs.


def no_conversation(conversation: str) -> ApiError:
    return ApiError(404, f"There is no conversation with id {conversation!r}.", "not_found")


def beyond_token() -> ApiError:
    return ApiError(403, "A user's token opens their conversations, and nothing else.", "beyond_token")
