"""Device-specific implementations of the encoder's operations."""
