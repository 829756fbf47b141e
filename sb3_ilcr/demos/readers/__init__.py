"""One reader per format. ``sources`` chooses among them."""
