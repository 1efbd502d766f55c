# imageclef-2021 on two CPU cores: frozen encoders, with and without convolutions, and two blocks
# of a decoder from each family. PubMedBERT and the warm start have no stand-in.
base: vit2distilgpt2
images: {size: 224, augment: {rotation: 0}}
text: {max_answer_tokens: 64}
model:
  vision: {frozen: true, grid: 4}
  decoder: {layers: 2, image_grid: 4, cut_vocabulary: true}
train:
  epochs: 3
  batch_size: 16
  learning_rate: 7.0e-4
  decoder_learning_rate: 3.0e-4
  schedule: cosine
  warmup: 0.05
  gradient_checkpointing: false
  clip: 1.0
  select: rouge_l  # BLEU-4 is too near 0 at this size to choose an epoch
  patience: null
  min_delta: 0
decoding: {beams: 1, min_tokens: 10, max_tokens: 48, no_repeat_ngram: 3}
space:
  encoder:
    options:
      dinov2: {model.vision.backbone: facebook/dinov2-small}
      resnet: {model.vision.backbone: timm/resnet18.a1_in1k}
  decoder:
    options:
      gpt2: {model.decoder.backbone: distilbert/distilgpt2}
      bert: {model.decoder.backbone: google-bert/bert-base-uncased}
  text.formatting: [none, lower, no-punctuation, no-stop-words, stemmed]
