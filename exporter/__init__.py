"""Monitors the fairness of production models and exports it to Prometheus."""

__version__ = "0.1.0"
