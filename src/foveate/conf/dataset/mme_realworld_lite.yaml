# The small edition of MME-RealWorld (Zhang et al. 2024).
defaults: [table, _self_]
name: mme_realworld_lite
hub: yifanzhang114/MME-RealWorld-lite-lmms-eval
split: train
rows: 1919
id: index
image: bytes
options: multi-choice options
task: choice
prompt: "{{ question }} The choices are listed below:\n{{ multi_choice_options | join('\n') }}\n\
  Select the best answer to the above multiple-choice question based on the image. \
  Respond with only the letter (A, B, C, D, or E) of the correct option.\nThe best answer is: "
max_new_tokens: 16
report_by: [category, "{{ category.split('/')[0] }}"]
