"""Answers GET /v1/models, in a form that both OpenAI's clients and Anthropic's can read."""

from middleware.support import Json


def list_of_models(names: list[str]) -> Json:
    paging = {"has_more": False, "first_id": names[0], "last_id": names[-1]}
    return {"object": "list", "data": list(map(model_named, names)), **paging}


def model_named(name: str) -> Json:
    for_anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name, "object": "model", "created": 0, "owned_by": "backscroll", **for_anthropic}
