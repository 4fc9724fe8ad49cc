"""Retraining jobs. The daemon imports only the modules that decide on a job and watch it."""
