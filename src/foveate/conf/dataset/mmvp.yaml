# MMVP (Tong et al. 2024). A pair of questions is right only if both are.
defaults: [table, _self_]
name: mmvp
hub: lmms-lab-eval/MMVP
split: train
rows: 300
id: Index
options: Options
answer: Correct Answer
task: choice
prompt: "{{ question }}\n{{ lettered_options }}\nAnswer with the option's letter from the given choices directly."
max_new_tokens: 16
group: "{{ (index | int + 1) // 2 }}"
