"""What an embedder raises."""

from parl_schemas.errors import Unreachable


class TextRejected(Unreachable):
    """The embedder won't take one of these texts, so asking again is of no use."""
