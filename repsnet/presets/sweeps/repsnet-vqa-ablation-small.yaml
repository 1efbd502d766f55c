# repsnet-vqa-ablation on two CPU cores. Both encoders are trained, as in the paper: frozen random
# weights would make pretraining look better than it is.
base: repsnet-vqa
images: {size: 96}
model:
  vision: {backbone: timm/resnet18.a1_in1k, grid: 3}
  text: {backbone: sentence-transformers/all-MiniLM-L6-v2}
  width: 384
train:
  epochs: 5
  batch_size: 16
  questions_per_study: 4
  learning_rate: 1.0e-3
  backbone_learning_rate: 1.0e-4
  schedule: cosine
  warmup: 0.05
  gradient_checkpointing: false
sweep: {seeds: 3}
space:
  stage:  # each row adds to the one before
    options:
      plain:
        model: {vision: {pretrained: false}, text: {pretrained: false}, contrast: {weight: 0}}
        images: {augment: {color_jitter: 0, erasing: 0}}
        text: {clean_questions: false}
      pretraining:
        model: {contrast: {weight: 0}}
        images: {augment: {color_jitter: 0, erasing: 0}}
        text: {clean_questions: false}
      preprocessing:
        model: {contrast: {weight: 0}}
      contrastive: {}
