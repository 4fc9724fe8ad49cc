"""The state database, in which counts, alarms, past breaches and retraining jobs outlast a restart.

No other package knows its tables.
"""
