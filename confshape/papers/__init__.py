"""Reproducing the two papers: their experiments and figures, and ours beside them."""
