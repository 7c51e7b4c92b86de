"""The Kubernetes operator: it deploys each ParlAgent, and reports in its status."""
