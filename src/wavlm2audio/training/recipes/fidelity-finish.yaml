# A second stage for fidelity. A discriminator, at its end, takes away some dullness.
base: fidelity
init: fidelity

losses: {adversarial: 0.006, feature_matching: 0.04}
output_losses_from: 0.3
discriminators: [spectrogram]
warmup_steps: 1500
discriminator_warmup_steps: 100

steps: 2400
learning_rate: 1.3e-3
discriminator_learning_rate: 1.5e-3
validate_every: 1200
