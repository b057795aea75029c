# Backscroll's settings. Edits apply while the server runs, except to `store` and the address.
# ${NAME} reads the environment. `backscroll check` tests this file.

server:
  host: 127.0.0.1   # Any other address needs `auth` or BACKSCROLL_API_KEY.
  port: 4000

store:
  url: sqlite:///backscroll.db   # Or postgresql://, mysql://, redis://, file:///dir, memory://
  # ttl: 30d                     # Idle conversations expire. Unset, they are kept.
  # encryption_keys: ["${STORE_KEY}"]   # From `openssl rand -base64 32`. See docs/encryption.md.

# auth:
#   keys:
#     acme: ["${ACME_KEY}"]      # A tenant and its keys. Tenants never see each other's conversations.

# Programs that cannot send X-Conversation-Id get one conversation for each chat, from the ids they do send.
# clients: [claude-code, codex, opencode, open-webui]
# identify:                      # For any other. The first source that is present counts.
#   conversation: ["header:X-Thread", "body:metadata.chat_id"]
#   user: ["body:user"]

# For routes that have no `memory` of their own. The policy is none, window, token_budget or summary.
memory:
  policy: token_budget
  max_tokens: 8000
  keep_resent: true              # What a client sends itself is cut only for the model's context window.
  # Also bring back older messages that bear on the question, from any of the user's conversations:
  # recall: {max_tokens: 1500, scope: user}

# A request's `model` picks the route: by its exact name, else the first glob that matches.
routes:
  echo:
    model: echo                  # Needs no key. It replies with the messages that it was sent.

  # support:
  #   model: openai/gpt-4o-mini  # Any litellm model.
  #   system: You are Acme's support agent.
  #   memory: {policy: window, turns: 10}

  # local:
  #   model: openai/my-model     # Any OpenAI-compatible server.
  #   api_base: http://127.0.0.1:8080/v1
  #   memory: {policy: summary, max_tokens: 2000}

  # Any other model goes to its provider, with OPENAI_API_KEY, ANTHROPIC_API_KEY and so on.
  "*": {}
