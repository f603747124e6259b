"""Networks: tensors in, tensors out. Sequences are (batch, time, channels) throughout."""
