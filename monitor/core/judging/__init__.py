"""What a divergence means: its concerns and its signature."""
