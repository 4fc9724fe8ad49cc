"""Dashboards and alerts, defined once in Python. The JSON and YAML beside these modules are generated.

This folder is installed as `exporter.grafana`. Its imports are relative so that mypy can follow them here.
"""
