# After fidelity-long, with a discriminator.
base: fidelity-long
init: fidelity

losses: {adversarial: 0.006, feature_matching: 0.04}
output_losses_from: 0
discriminators: [spectrogram]
discriminator_warmup_steps: 150

steps: 3000
batch_size: 96
learning_rate: 3.0e-4
discriminator_learning_rate: 1.0e-3
