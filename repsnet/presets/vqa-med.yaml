# For a few kinds of question in many wordings, about thousands of images. The vote does the work.
base: vqa-tuned
model: {vote: {weight: 128, image_focus: 1, by_answers: 0.9, max_support: 16384}}
train: {epochs: 2, batch_size: 64}
