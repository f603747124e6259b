# The paper's control: the same model, on the reconstruction losses alone.
base: paper
discriminators: []
