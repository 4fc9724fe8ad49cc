"""The Grafana dashboards and the alerts, defined once in Python. The JSON and YAML in this folder are generated.

`files.py` gathers every generated file. The `*_dashboard*.py` modules define the dashboards, and `alerts.py` defines
the alerts.

This folder is installed as `exporter.grafana`. Its imports are relative so that mypy can follow them here.
"""
