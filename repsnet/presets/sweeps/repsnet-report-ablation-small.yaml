# repsnet-report-ablation on two CPU cores. As in the paper, no findings come first, and training
# has the true report as its prior context.
base: report-small
text: {clean_reports: false}
model:
  context: false
  findings: {derive: false, lead: false}
  writer: decoder
  decoder: {layers: 2}
  prior: {source: own, dropout: 0}
train:
  epochs: 8
  select: findings_f1_micro  # by word overlap, the first epoch's one template would win
decoding: {beams: 1, min_tokens: 36, check: false}
sweep: {seeds: 3, objective: findings_f1_micro}
space:
  stage:  # each row adds to the one before
    options:
      visual: {model.contrast.weight: 0, model.prior.neighbours: 0}
      contrastive: {model.prior.neighbours: 0}
      prior-context: {}
