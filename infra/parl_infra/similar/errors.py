"""What an embedder raises."""

from parl_schemas.errors import Unreachable


class TextRejected(Unreachable):
    """The embedder refuses one of the texts, so a retry will not help."""
