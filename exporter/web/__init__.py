"""The exposition, the HTTP app and its pages."""
