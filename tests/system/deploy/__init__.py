"""A package, so that its Kubernetes API server stops when its tests end."""
