"""SQLite, PostgreSQL and MySQL, on one schema and one set of statements."""
