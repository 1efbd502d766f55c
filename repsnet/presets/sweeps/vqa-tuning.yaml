# Changes to vqa-small for questions about known images, one at a time, on two CPU cores.
base: vqa-small
model: {vision: {grid: 7}}  # half the cost
sweep: {test: none}
space:
  change:
    options:
      none: {}
      vote: {model.vote.weight: 16}
      averaging: {train: {average_epochs: 3, schedule: constant}}
      448-px: {images.size: 448}
      448-px-and-vote: {images.size: 448, model.vote.weight: 16}
      text-blocks: {model.text: {frozen: false, tuned_blocks: 2}, train.backbone_learning_rate: 1.0e-4}
      vision-blocks:  # the encoder runs at every step, so on a quarter of the pixels
        images.size: 112
        model.vision: {frozen: false, tuned_blocks: 2}
        train: {epochs: 10, backbone_learning_rate: 1.0e-4}
      grid-14: {model.vision.grid: 14}
      grid-14-and-pretraining: {model.vision.grid: 14, warm_start: "???"}
