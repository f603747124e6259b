"""From a corpus to batches of crops."""
