"""Make a language model write only what a JSON Schema, regex or grammar allows."""

import pkgutil

# In a checkout, `engine` and `adapters` lie beside this package; this finds the installed ones.
__path__ = pkgutil.extend_path(__path__, __name__)

from .apply import apply_mask
from .constraint import Constraint
from .errors import ConstraintError
from .frontends.automaton import Automaton
from .frontends.choice import Choice
from .frontends.composition import Literal, OneOf, Repeat, Sequence, Text, Token
from .frontends.gbnf import Gbnf
from .frontends.lark import Lark
from .frontends.regex import Regex
from .frontends.replies import Reasoning, ToolCalls
from .frontends.schema import JsonSchema
from .grammar import Grammar
from .mask_buffer import MaskBuffer
from .matcher import Matcher
from .processor import LogitsProcessor
from .vocabulary import Vocabulary

__all__ = [
    "Automaton",
    "Choice",
    "Constraint",
    "ConstraintError",
    "Gbnf",
    "Grammar",
    "JsonSchema",
    "Lark",
    "Literal",
    "LogitsProcessor",
    "MaskBuffer",
    "Matcher",
    "OneOf",
    "Reasoning",
    "Regex",
    "Repeat",
    "Sequence",
    "Text",
    "Token",
    "ToolCalls",
    "Vocabulary",
    "apply_mask",
]
