"""The built-in trainer, which fits a reweighted candidate with scikit-learn and puts it to the gate."""
