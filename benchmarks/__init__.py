"""Side-by-side timings. Run `python -m benchmarks --help` on an idle machine."""
