# ScienceQA's test questions that have an image (Lu et al. 2022).
defaults: [table, _self_]
name: scienceqa
hub: [lmms-lab-encoder/ScienceQA, lmms-lab/ScienceQA]
config: ScienceQA-IMG
rows: 2017
hint: hint
options: choices
task: choice
prompt: "{% if hint %}Context: {{ hint }}\n{% endif %}{{ question }}\n{{ lettered_options }}\nAnswer with the option's letter from the given choices directly."
max_new_tokens: 16
