"""Feature pyramids, which turn (batch, steps, dim) features into levels, finest first."""
