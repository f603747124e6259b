# The paper's layers. They have lost the phase, so this starts from what fidelity knows of speech.
base: fidelity
layers: 4-12
init: fidelity
whitening: 0.5
model:
  fusion: learned
  generator: {iterations: 32}

losses: {phase: 0.1}
output_losses_from: 0.8

steps: 2600
hours: 4.5
batch_size: 48
crop_frames: 48
fusion_learning_rate: 0.03
validate_every: 650
validation_clips: 24
