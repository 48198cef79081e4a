"""Word rules and graph rules: loading and matching."""
