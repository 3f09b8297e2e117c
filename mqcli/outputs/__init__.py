"""Writing results: the output formats, output directories and the attention plot."""
