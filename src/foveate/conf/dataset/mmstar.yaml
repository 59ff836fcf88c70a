# MMStar (Chen et al. 2024). Its score is the mean over 18 abilities.
defaults: [table, _self_]
name: mmstar
hub: Lin-Chen/MMStar
config: val
split: val
rows: 1500
id: index
letters: ABCD
task: choice
prompt: "{{ question }}\nAnswer with the option's letter from the given choices directly"
max_new_tokens: 128
mean_over: l2_category
report_by: category
