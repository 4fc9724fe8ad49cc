"""The fairness metrics, computed from counts alone. Nothing here knows where the counts came from.

`catalogue` lists every metric, and is where to add one. `measure` computes them all, in these steps:

1. `attribute_counts` sums an attribute's bucket counts over each window, into the arrays of `confusion`.
2. `data_quality_guards` finds the reasons not to trust each group's numbers.
3. `formulas` gives each group's own rate or mean, and `intervals` its confidence bounds.
4. `metric_kinds` compares each group with a reference, and returns the numbers and reasons as in `results`.

`distributions` holds the metrics of whole attributes and features, and `spec` what they all need to know of a model.
"""
