"""Voice conversion in the feature space, with one file for each method."""
