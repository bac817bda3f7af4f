"""The mask core, compiled by numba. It knows nothing of JSON, Lark or models."""
