# The ImageCLEF 2021 captioner with ViT and BERT. Sized for a GPU: add train.gpu=true.
images:
  size: 384
  augment: {rotation: 5}
text: {clean_reports: false}
model:
  vision: {backbone: google/vit-base-patch16-384, frozen: false, grid: 24}
  text: {backbone: null}
  fusion: none
  dropout: 0
  contrast: {weight: 0}
  decoder:
    backbone: google-bert/bert-base-uncased
    conditioning: cross-attention
    image_grid: 24
    cut_vocabulary: false
train:
  epochs: 200  # the paper sets no limit: early stopping ends it
  batch_size: 32
  learning_rate: 1.0e-4
  backbone_learning_rate: 1.0e-5
  decoder_learning_rate: 1.0e-4
  schedule: constant
  warmup: 0
  gradient_checkpointing: true  # to fit a card of 24 GB; it changes no result
  clip: null
  select: bleu_4
  patience: 20
  min_delta: 1.0e-4
decoding: {beams: 4, max_tokens: 128, no_repeat_ngram: 0, check: false}
