# For questions about images that it has not seen, from a few hundred training images.
base: vqa-tuned
model: {vote: {image_focus: 1, penalty: 0.5}}
train: {epochs: 6}
