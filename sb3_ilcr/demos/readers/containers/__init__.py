"""File formats, each of which only gives plain data. None runs code from a file."""
