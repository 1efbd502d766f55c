# The demo's model for phantom volumes and clips. A study has 120 slices, so the encoder is small.
base: report-small
images: {size: 112}
model: {vision: {layers: 4, grid: 8}}
train: {epochs: 1}  # the plan is fitted before the first step
