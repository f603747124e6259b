# fidelity, sized for a GPU.
base: fidelity

losses: {modulation: 0.3}
output_losses_from: 0.6

steps: 20000
batch_size: 160
crop_frames: 56
augmented: 0.6
degraded: 0.45
reuse: 12
buffer_minutes: 60
learning_rate: 2.0e-3
weight_decay: 0.05
ramp_steps: 100
validate_every: 1000000
