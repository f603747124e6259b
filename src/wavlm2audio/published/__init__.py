"""The checkpoint and the inference protocol of WavLM2Audio's authors."""
