"""Wire formats: JSON, server-sent events, and one dialect for each of OpenAI's APIs."""
