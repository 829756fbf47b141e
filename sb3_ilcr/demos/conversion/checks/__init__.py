"""Comparing converted demonstrations with a copy of the env, to find what their shapes and ranges do not show."""
