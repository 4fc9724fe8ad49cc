"""The config file: its schema, how it is loaded, and how a model's section is resolved for the statistics.

The fields of each `ConfigSection` are the keys that users write. docs/configuration.md gives their meanings.
"""
