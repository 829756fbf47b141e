"""Grids of training runs, their result rows, and reports on them."""
