"""Text as the models read it: normalization, offset mapping, windows and language detection."""
