# ChartQA's test set (Masry et al. 2022).
defaults: [table, _self_]
name: chartqa
hub: [lmms-lab-encoder/ChartQA, lmms-lab/ChartQA]
rows: 2500
prompt: "{{ question }}\nAnswer the question with a single word."
max_new_tokens: 16
match: relaxed
report_by: type
