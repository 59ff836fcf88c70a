# HallusionBench's questions that have an image (Guan et al. 2023). The official score needs a judge; this one has none.
defaults: [table, _self_]
name: hallusionbench
hub: [lmms-lab-encoder/HallusionBench, lmms-lab/HallusionBench]
split: image
rows: 951
answer: gt_answer
task: yes_no
prompt: "{{ question }}"
max_new_tokens: 128
other_groups:
  figure_accuracy: "{{ category }}/{{ subcategory }}/{{ set_id }}/{{ figure_id }}"
  question_accuracy: "{{ category }}/{{ subcategory }}/{{ set_id }}/{{ question_id }}"
