"""`postgresql://`, directly or through a connection pooler."""
