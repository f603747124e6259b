# The band above 8 kHz. Its speech must reach 14 kHz.
high_band: {width: 64, blocks: 2}
decoder: fidelity

losses: {levels: 1}

steps: 400
batch_size: 64
crop_frames: 12
reuse: 100
buffer_minutes: 200

optimiser: adamw
learning_rate: 4.0e-3
betas: [0.9, 0.98]
weight_decay: 0.1
schedule: linear
ramp_steps: 30

validate_every: 100
validation_clips: 60
half_precision_weights: true
