"""Networks that turn features into audio, each with its own losses."""
