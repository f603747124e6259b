"""Running a module on streams of any length, on the best device, as fast as it goes."""
