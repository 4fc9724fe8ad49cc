"""Reads a user's database: connects to it, resolves a model's columns, and counts its predictions in SQL.

No other package writes SQL for the user's tables. Within this one, only `dialects` knows one engine from another.
"""
