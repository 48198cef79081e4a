"""One module for each command group. A command parses options, calls a workflow and prints."""
