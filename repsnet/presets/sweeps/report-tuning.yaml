# What report-tuned was chosen from, on two CPU cores.
base: report-small
model: {writer: decoder, decoder: {layers: 2}, prior: {neighbours: 0}}
train: {epochs: 3}
sweep: {objective: bleu_4, test: none}
space:
  change:
    options:
      none: {}
      averaging: {train: {average_epochs: 0.5, schedule: constant}}
