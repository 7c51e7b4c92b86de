"""The local embedder. It matches words, not meanings, and needs no model.

A change to its vectors needs a new `LOCAL_SPACE`.
"""

import re
import unicodedata

from parl_infra.similar.vectors import Vector, project

# Thai, kana and Han have no spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_STEM_CHARS = 6
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an and are as at be but by can do does for from had has have he her his how i if in is
        it its me my of on or our please s she so than that the their then there they this to was
        we were what when which who will with would you your""",
    )
)
_STOP_WORD_WEIGHT = 0.3


class WordEmbedder:
    async def embed(self, texts: list[str]) -> list[Vector]:
        return [project(_features(text).items()) for text in texts]


def _features(text: str) -> dict[str, float]:
    """Each word counts once, or a repeated step would outweigh the rest."""
    features = {}
    for word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        if word in _STOP_WORDS:
            features[word] = _STOP_WORD_WEIGHT
        elif len(word) > 3 and word.isalpha():
            features[word.removesuffix("s")[:_STEM_CHARS]] = 1
        else:
            features[word] = 1
    return features
