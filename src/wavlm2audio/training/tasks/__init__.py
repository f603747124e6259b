"""What the loop can train: a vocoder or a converter."""
