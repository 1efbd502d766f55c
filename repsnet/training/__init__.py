"""The PyTorch training loop, what feeds it, and a run's files."""
