# Gives latent the postfilter that stops it ringing. Training never sees that, so this learns nothing.
base: latent
init: latent

model:
  generator: {texture: 0.75, sharpening: 0.5}

steps: 1
learning_rate: 1.0e-12
fusion_learning_rate: 0
buffer_minutes: 0.5
