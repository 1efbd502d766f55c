# For questions about images that it has not seen. Its kernel is broad, and does most of the work.
base: vqa-tuned
model: {vote: {image_focus: 1, by_answers: 0.9, max_support: 16384}}
train: {epochs: 3}
