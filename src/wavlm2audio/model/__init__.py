"""A model's configuration, its fusion and adapters, and the module that joins them."""
