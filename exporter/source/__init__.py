"""The only code that knows the user's SQL: sessions, queries, and one small adapter per dialect."""
