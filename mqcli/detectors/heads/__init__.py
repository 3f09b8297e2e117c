"""Detection heads, which turn pyramid levels into segments and class scores."""
