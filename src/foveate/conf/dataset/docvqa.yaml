# DocVQA's validation set (Mathew et al. 2021).
defaults: [table, _self_]
name: docvqa
hub: [lmms-lab-encoder/DocVQA, lmms-lab/DocVQA]
config: DocVQA
split: validation
rows: 5349
id: questionId
answer: answers
prompt: "{{ question }}\nAnswer the question using a single word or phrase."
match: anls
