# The band above 8 kHz. Its speech must reach 14 kHz.
high_band: {width: 96, blocks: 3}

losses: {levels: 1}

steps: 600
batch_size: 48
crop_frames: 32
reuse: 20
buffer_minutes: 200

optimiser: muon
learning_rate: 2.0e-3
betas: [0.9, 0.98]
weight_decay: 0.1
schedule: linear
ramp_steps: 30

validate_every: 200
validation_clips: 60
half_precision_weights: true
