"""What we know about providers: their models, the fields that they take, and their rules for prompts."""
