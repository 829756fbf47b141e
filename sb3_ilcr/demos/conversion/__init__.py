"""Converting demonstrations to the terms of an env."""
