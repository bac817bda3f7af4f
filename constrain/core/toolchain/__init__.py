"""Turns the core's kernels into one native library, and keeps it on disk."""
