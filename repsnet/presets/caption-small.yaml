# Captions, with any closed fields beside them, on two CPU cores.
text: {max_answer_tokens: 64}
model:
  width: 256
  classifier_width: 256
  decoder: {backbone: distilbert/distilgpt2, layers: 3}
train:
  epochs: 4
  learning_rate: 7.0e-4
  decoder_learning_rate: 3.0e-4
  select: rouge_l
decoding: {max_tokens: 64, no_repeat_ngram: 3}
