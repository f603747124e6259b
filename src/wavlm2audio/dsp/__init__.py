"""Signal processing with no weights: the STFT, mel filters, loudness, pitch and resampling."""
