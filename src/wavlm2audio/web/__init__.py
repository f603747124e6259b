"""Local pages: thin layers over the library."""
