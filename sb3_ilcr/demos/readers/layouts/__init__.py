"""The ways in which plain data holds episodes, whatever container it came from."""
