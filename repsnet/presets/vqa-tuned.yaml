# For new questions about images that it trained on.
base: vqa-small
model:
  vision: {joined: [6, 8, 10], grid: 4}
  vote: {weight: 16, by_answers: 0.5}
