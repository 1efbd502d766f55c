# RepsNet beside a vision-language model, on the same data and by the same score, on a CPU.
# For reports, pass space.base=[report-small,vlm-small] train.select=rouge_l.
base: vqa-small
space:
  base: [vqa-small, vlm-small]
