"""The `hypothesis` and `prototypes` studies. Only the command line imports them."""
