"""The catalogue of metrics, their intervals, and the guards that withhold them. They take arrays and return arrays."""
