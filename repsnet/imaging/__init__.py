"""From files to a model's input: opening a study, decoding, windows, sampling and resizing."""
