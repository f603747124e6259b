# The bundled latent, taught pitch tracks and predicted features. It is sized for a GPU.
base: latent
init: latent

losses: {ripple: 0.25, modulation: 1}

steps: 12000
batch_size: 160
crop_frames: 56
augmented: 0.85
perturbed: 0.25
reuse: 14
buffer_minutes: 60
learning_rate: 1.5e-3
fusion_learning_rate: 0  # Saved features go on decoding.
weight_decay: 0.1
ramp_steps: 100
validate_every: 1000000
