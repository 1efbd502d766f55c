# The demo's model for phantom pairs of an earlier study and today's.
base: report-small
train: {epochs: 1}  # the plan is fitted before the first step
