"""Frozen networks that turn audio into hidden states."""
