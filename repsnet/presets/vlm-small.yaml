# LoRA on SmolVLM-256M, on a CPU. At 256 pixels an image is 16 tokens, at a quarter of 512's cost.
images: {size: 256}
text: {clean_questions: false, max_question_tokens: 64}
model:
  family: vlm
  vlm: {backbone: HuggingFaceTB/SmolVLM-256M-Instruct}
train:
  epochs: 2
  batch_size: 4
  learning_rate: 3.0e-4
  decoder_learning_rate: 7.0e-4
decoding: {max_tokens: 100}
