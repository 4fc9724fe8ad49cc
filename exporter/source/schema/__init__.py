"""Finds the user's tables and columns in the database, and turns them into the SQL expressions that queries use."""
