# Reports, on two CPU cores: findings are planned, and stated in the team's own sentences.
# Where no vocabulary fits there is no plan, and the decoder writes.
model:
  vision: {layers: 6}  # later blocks serve photographs, and keep less of a radiograph
  width: 256
  classifier_width: 256
  findings: {derive: true, lead: true}
  writer: composer
  decoder: {backbone: distilbert/distilgpt2, layers: 3}
  prior: {neighbours: 1, dropout: 0.5}
train:
  epochs: 4
  learning_rate: 7.0e-4
  decoder_learning_rate: 3.0e-4
  select: [bleu_4, findings_f1_micro]  # CIDEr swings too much on a few hundred reports
decoding: {beams: 3, max_tokens: 100}
