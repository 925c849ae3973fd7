"""The step context, random numbers and batching."""
