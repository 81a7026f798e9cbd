"""The fault run: real processes and servers, broken on purpose while jobs are under way."""
