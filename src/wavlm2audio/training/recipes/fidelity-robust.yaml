# The stage that made the bundled fidelity, on hard speech too. Its card names the weights to start from.
base: fidelity
init: fidelity

losses: {adversarial: 0.006, feature_matching: 0.04}
output_losses_from: 0.55
discriminators: [spectrogram]
warmup_steps: 5000
discriminator_warmup_steps: 100

steps: 5500
degraded: 0.5
learning_rate: 1.5e-3
discriminator_learning_rate: 1.5e-3
validate_every: 1100
