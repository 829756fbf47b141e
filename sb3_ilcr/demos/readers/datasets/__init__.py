"""Sources that describe their own episodes."""
