"""Vectors of 128 dimensions, and the projection that brings any number of features down to them."""

import math
import struct
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

DIMENSIONS = 128
_SPREAD = 8  # Dimensions per feature. With only one, colliding features would look the same.

Vector = list[float]


@lru_cache(maxsize=16384)
def _buckets(feature: str) -> bytes:
    """Hashes a feature. Each byte has seven bits for a dimension and one for a sign."""
    return blake2b(feature.encode(), digest_size=_SPREAD).digest()


def project(features: Iterable[tuple[str, float]]) -> Vector:
    """A sparse random projection, which roughly keeps angles and is the same in any process."""
    sums = [0.0] * (2 * DIMENSIONS)
    for feature, weight in features:
        for place in _buckets(feature):
            sums[place] += weight
    return unit([sums[place] - sums[place + DIMENSIONS] for place in range(DIMENSIONS)])


def unit(vector: Vector) -> Vector:
    length = math.hypot(*vector) or 1
    return [value / length for value in vector]


def packed(vector: Vector) -> bytes:
    """The vector as 32-bit floats, which both Redis and sqlite-vec take."""
    return struct.pack(f"<{DIMENSIONS}f", *vector)
