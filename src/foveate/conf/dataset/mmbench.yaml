# MMBench's English dev set (Liu et al. 2023). A question is right only if all rotations of its options are.
defaults: [table, _self_]
name: mmbench
hub: [lmms-lab-encoder/MMBench, lmms-lab/MMBench]
config: en
split: dev
rows: 4329
id: index
hint: hint
options: [A, B, C, D]
blank: nan
task: choice
prompt: "{% if hint %}{{ hint }} {% endif %}{{ question }} There are several options:\n{{ lettered_options }}\n\nAnswer with the option's letter from the given choices directly."
max_new_tokens: 1024
group: "{{ index | int % 1000000 }}"
report_by: [category, L2-category]
