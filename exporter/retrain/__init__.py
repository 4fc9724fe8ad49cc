"""Runs retraining jobs, each in a process of its own, with the built-in trainer, a command or a webhook.

The daemon imports only `request` and `runner`, so that it never loads a library for training.
"""
