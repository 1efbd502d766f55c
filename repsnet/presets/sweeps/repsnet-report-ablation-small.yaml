# repsnet-report-ablation on two CPU cores. As in the paper, no findings come first, and training
# has the true report as its prior context.
base: report-small
text: {clean_reports: false}
model:
  vision: {layers: null}
  context: false
  findings: {derive: false, lead: false}
  writer: decoder
  decoder: {layers: 2}
  prior: {source: own, dropout: 0}
train: {epochs: 2, select: bleu_4}
decoding: {beams: 1, min_tokens: 36, check: false}
sweep: {seeds: 3, objective: bleu_4}
space:
  stage:  # each row adds to the one before
    options:
      visual: {model.contrast.weight: 0, model.prior.neighbours: 0}
      contrastive: {model.prior.neighbours: 0}
      prior-context: {}
