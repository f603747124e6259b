"""Reads downloaded corpora, and cleans them into training sets."""
