"""Small pieces that know nothing of imitation."""
