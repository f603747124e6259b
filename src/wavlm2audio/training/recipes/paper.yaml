# WavLM2Audio as published. The batch is for each process, and the authors ran four.
encoder: microsoft/wavlm-base-plus
layers: "last:9"
layers_from_init: true  # The authors' checkpoint fuses all 13.
model:
  fusion: learned
  adapter: {kind: dilated, width: 256, kernel: 3, dilations: [1, 2, 4, 8]}
  generator:
    kind: hifigan
    channels: 512
    rates: [8, 5, 4, 2]
    kernels: [16, 10, 8, 4]
    block_kernels: [3, 7, 11]
    block_dilations: [1, 3, 5]

losses: {waveform: 1, mel: 45, stft: 1, adversarial: 1, feature_matching: 2}
discriminators: [period, scale]
warmup_steps: 10000

epochs: 50
epoch: clips
patience: 5
batch_size: 16
crop_frames: 100

optimiser: adamw
learning_rate: 2.0e-4
betas: [0.8, 0.99]
clip_norm: 1
schedule: exponential
decay: 0.999
