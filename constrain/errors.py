"""The one exception that every refusal raises."""


class ConstraintError(ValueError):
    """A constraint can't be enforced. The message gives the place, the reason and a way out."""
