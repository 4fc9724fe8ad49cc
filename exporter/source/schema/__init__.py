"""The user's tables and columns, resolved into SQL expressions."""
