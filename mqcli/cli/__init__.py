"""The command line interface: one module per command, which parses options and prints."""
