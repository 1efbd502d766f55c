# Changes to vqa-small for new images, on two CPU cores. Run it on a dataset split by image.
base: vqa-small
model: {vision: {grid: 7}}
train: {epochs: 6}
sweep: {test: none}
space:
  change:
    options:
      none: {}
      vote: {model.vote.weight: 16}
      broad-vote: {model.vote: {weight: 16, image_focus: 1, penalty: 0.5}}
      448-px-and-broad-vote: {images.size: 448, model.vote: {weight: 16, image_focus: 1, penalty: 0.5}}
