"""Each kind of file, the hub, and writing without harm."""
