"""The built-in trainer, which is the only code that needs scikit-learn."""
