"""Keeps a cache of each model's counts up to date, by recounting only what may have changed."""
