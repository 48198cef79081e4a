"""Quality, cost and comparison of policies. Requires the `tools` extra."""
