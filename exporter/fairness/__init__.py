"""The metric catalogue, its intervals and the outcome guards. Pure: arrays in, arrays out."""
