"""The models, one per file, and their base classes."""
