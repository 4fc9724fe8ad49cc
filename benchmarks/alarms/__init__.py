"""Seeded simulations of the alarms, guards and intervals. They drive the product's own code."""
