"""The Kubernetes operator: it deploys each ParlAgent, and reports in the resource's status.

`service` watches each `resource` with kopf, and `reconcile` applies it, fetching its `modules`.
"""
