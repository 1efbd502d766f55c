# Example settings: chest reports on two workers.
base: report-small
train:
  workers: 2
