# RepsNet on IU X-Ray (Tanwani et al. 2022, appendix C). Sized for a GPU: add train.gpu=true.
# As in the paper, it trains with the true report as prior context and repeats no token.
base: repsnet-vqa
text: {max_answer_tokens: 200, clean_reports: false}
model:
  text: {backbone: google-bert/bert-base-uncased}
  context: false
  decoder: {backbone: openai-community/gpt2, image_grid: 14, cut_vocabulary: false}
  prior: {neighbours: 1, source: own, dropout: 0, tokens: 200}
train:
  epochs: 100
  batch_size: 16
  questions_per_study: null
  decoder_learning_rate: 5.0e-5
  schedule: linear
  select: bleu_4
decoding: {min_tokens: 5, max_tokens: 200, no_repeat_ngram: 1, check: false}
