"""Losses on audio, and the discriminators."""
