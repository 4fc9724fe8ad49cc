"""The long-running process that refreshes models, starts retraining jobs and serves the results."""
