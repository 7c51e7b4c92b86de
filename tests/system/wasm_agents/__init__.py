"""A package, so that its engine stops when its tests end."""
