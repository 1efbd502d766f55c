# Reports on GPUs: a radiology encoder at its own resolution, and a larger decoder with LoRA.
base: report-small
images: {size: 518}
text: {max_answer_tokens: 256}
model:
  vision: {backbone: microsoft/rad-dino, layers: null}
  text: {backbone: sentence-transformers/all-mpnet-base-v2}
  width: 768
  classifier_width: 1024
  writer: decoder
  decoder: {backbone: openai-community/gpt2-large, layers: null, image_grid: 7, lora_rank: 16}
  prior: {neighbours: 2, tokens: 128}
train:
  epochs: 10
  batch_size: 64
  learning_rate: 3.0e-4
  decoder_learning_rate: 2.0e-4
  gradient_checkpointing: true
  patience: 3
  gpu: true
decoding: {max_tokens: 256}
