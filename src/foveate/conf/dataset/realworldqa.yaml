# RealWorldQA (xAI 2024). Each question holds its options and its instruction.
defaults: [table, _self_]
name: realworldqa
hub: [lmms-lab-encoder/RealWorldQA, lmms-lab/RealWorldQA]
rows: 765
letters: ABCD
prompt: "{{ question }}"
max_new_tokens: 16
