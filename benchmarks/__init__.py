"""Speed and memory, as ratios from one run. See README.md in this folder."""
