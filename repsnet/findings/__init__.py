"""Findings vocabularies, and what reads and checks text by them. Nothing here needs PyTorch."""
