"""Adds a custom label to a policy, from a hypothesis, labeled examples or both."""
