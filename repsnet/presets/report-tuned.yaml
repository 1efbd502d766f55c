# report-small's plan, worded by a decoder: the winner of the sweep report-tuning.
base: report-small
model: {writer: decoder, decoder: {layers: 2}, prior: {neighbours: 0}}
train: {epochs: 3, schedule: constant, average_epochs: 0.5}
