# The model's own chat template and preprocessing, no penalty, and answers read as a person would read them.
name: standard
template: null # or a text with {images} and {text}
system: null
fit: null # crop or pad; null is the model's own way
max_pixels: null # Qwen only
snap: false # Qwen only: first resize each side to a multiple of 28
repetition_penalty: 1.0
scorer: standard # standard, official or vicrop
rank_options: false # true hides a question's options, and picks the one that is likeliest as the reply
caption: Please describe the picture in detail.
suffix:
  open: "\nAnswer the question using a single word or phrase."
  yes_no: ${oc.select:dataset.instruction,${.open}}
  choice: "\nAnswer with the option's letter from the given choices directly."
  caption: ""
max_new_tokens:
  open: ${oc.select:dataset.max_new_tokens,32}
  yes_no: ${oc.select:dataset.max_new_tokens,32}
  choice: ${oc.select:dataset.max_new_tokens,32}
  caption: 512
