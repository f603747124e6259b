"""The paper's ablations, which train models and score them."""
