"""Validated config classes, parameter types and errors."""
