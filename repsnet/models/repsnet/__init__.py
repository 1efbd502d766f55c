"""The `repsnet` family: RepsNet, and the ImageCLEF 2021 captioners."""
