# An example sweep: does retrieved prior context help, and at which learning rate?
base: report-small
model: {writer: decoder}
sweep: {seeds: 3, parallel: 4}
space:
  model.prior.neighbours: [0, 1]
  train.decoder_learning_rate: [1.0e-4, 3.0e-4]
