"""JSON Schema, in three stages.

`reader` turns keywords into `formulas` about values. `cases` splits the formulas about objects and
arrays as far as is needed. `lowering` then writes rules, and only there do spelling and key order
come in, so they can remove texts but never add one.
"""

from .json_schema import JsonSchema

__all__ = ["JsonSchema"]
