# The demo's model for synthetic phantoms, whose short reports need little of a decoder.
model:
  vision: {layers: 9}  # with 6, a heatmap's peak often misses the finding
  width: 256
  classifier_width: 256
  dropout: 0.1
  decoder: {backbone: distilbert/distilgpt2, layers: 2}
train:
  epochs: 3
  batch_size: 8
  decoder_learning_rate: 3.0e-4
  select: [accuracy, findings_f1_micro]
decoding: {max_tokens: 48}
