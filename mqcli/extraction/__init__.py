"""Source -> Features: from a feature file, from the cache, or by running a backbone."""
