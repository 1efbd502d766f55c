# RepsNet on VQA-RAD (Tanwani et al. 2022, appendix C). Sized for a GPU: add train.gpu=true.
# The paper gives no image size, augmentation strength, temperature or contrastive weight.
images:
  size: 448
  augment: {color_jitter: 0.2, erasing: 0.25}
text: {max_question_tokens: 14}  # 12 words between [CLS] and [SEP]
model:
  vision: {backbone: timm/resnext101_32x8d.tv_in1k, frozen: false}
  text: {backbone: dmis-lab/biobert-v1.1, frozen: false}
  width: 1024
  contrast: {same_answer_positive: false}
train:
  epochs: 200
  batch_size: 64
  questions_per_study: 1
  learning_rate: 5.0e-5
  backbone_learning_rate: 5.0e-5
  schedule: constant
  warmup: 0
  gradient_checkpointing: true  # to fit a card of 24 GB; it changes no result
