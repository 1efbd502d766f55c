"""The `vlm` family: a pretrained vision-language model, tuned with LoRA."""
