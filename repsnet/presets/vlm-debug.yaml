# A tiny, random and offline vision-language model, for tests. Its tokens are bytes.
images: {size: 64}
text: {clean_questions: false, max_question_tokens: 96, max_answer_tokens: 96}
model:
  family: vlm
  vlm: {backbone: "random:idefics3", lora_rank: 4}
  prior: {neighbours: 1, tokens: 24}
train:
  epochs: 2
  learning_rate: 3.0e-3
  decoder_learning_rate: 1.0e-2
  precision: fp32
decoding: {max_tokens: 32, no_repeat_ngram: 32}
