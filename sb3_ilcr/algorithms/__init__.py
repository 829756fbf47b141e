"""What the algorithms share: demonstrations and cloning, checkpoints, and the on-policy loop."""
