# LoRA on MedGemma 4B, for GPUs; it has not been run. The model is gated: accept its terms on the
# hub, and set HF_TOKEN. For a smaller GPU, model.vlm.weights=nf4 trains with QLoRA.
images: {size: 896}
text: {clean_questions: false, max_question_tokens: 64, max_answer_tokens: 256}
model:
  family: vlm
  vlm: {backbone: google/medgemma-4b-it, weights: bf16, lora_rank: 16, image_adapter: false}
  findings: {derive: true, lead: true}
train:
  epochs: 3
  accumulation: 4
  decoder_learning_rate: 2.0e-4
  gradient_checkpointing: true
  gpu: true
  select: [bleu_4, findings_f1_micro]
decoding: {max_tokens: 256}
