# The same, with a cheap discriminator for its second half.
base: study
losses: {output_bands: 3, adversarial: 0.02, feature_matching: 0.05}
output_losses_from: 0.5
discriminators: [spectrogram]
discriminator_learning_rate: 1.0e-3
warmup_steps: 250
steps: 500
