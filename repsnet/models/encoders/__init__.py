"""Pretrained backbones: fetching them, and adapters for vision and text encoders."""
