# VizWiz-VQA's validation set (Gurari et al. 2018).
defaults: [table, _self_]
name: vizwiz
hub: [lmms-lab-encoder/VizWiz-VQA, lmms-lab/VizWiz-VQA]
split: val
rows: 4319
id: question_id
answer: answers
prompt: "{{ question.capitalize() }}\nWhen the provided information is insufficient, respond with 'Unanswerable'.\n\
  Answer the question using a single word or phrase."
max_new_tokens: 128
match: vqa
