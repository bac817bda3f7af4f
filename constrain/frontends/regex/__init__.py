"""Regular expressions: Python's for `Regex` and Lark's terminals, ECMA-262's for JSON Schema.

Either syntax is read into one `tree`. What the core can't run is then rewritten away (the order
of choices in `preference`, looking back in `lookbehind`), and `lowering` writes the rest as bytes.
"""

from .lowering import Spell
from .openings import Opening, lark_opening
from .patterns import Regex, ecma_pattern
from .terminals import lark_terminal

__all__ = ["Opening", "Regex", "Spell", "ecma_pattern", "lark_opening", "lark_terminal"]
