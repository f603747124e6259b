# The last stage of latent. Its postfilter gives the texture that the discriminator gave, without the tones.
base: latent-further

model:
  generator: {texture: 0.75}
losses: {adversarial: 0, feature_matching: 0}
discriminators: []
output_losses_from: 0.3

minutes: 15
augmented: 0.2
perturbed: 0.25
reuse: 6
buffer_minutes: 4
learning_rate: 5.0e-4
