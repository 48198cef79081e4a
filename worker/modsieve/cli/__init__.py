"""The command line: option parsing and output. The workflows are in `tools` and `stream`."""
