# MMMU's validation set (Yue et al. 2023).
defaults: [table, _self_]
name: mmmu
hub: [lmms-lab-encoder/MMMU, lmms-lab/MMMU]
split: validation
rows: 900
id: id
image: [image_1, image_2, image_3, image_4, image_5, image_6, image_7]
named_images_only: true
options: options
prompt: "{{ question }}\n{% if lettered_options %}{{ lettered_options }}\n\n\
  Answer with the option's letter from the given choices directly.\
  {% else %}\nAnswer the question using a single word or phrase.{% endif %}"
max_new_tokens: 128
match: contains
report_by: "{{ id.split('_')[1:-1] | join('_') }}"  # the subject
unions:
  Art and Design: [Art, Art_Theory, Design, Music]
  Business: [Accounting, Economics, Finance, Manage, Marketing]
  Science: [Biology, Chemistry, Geography, Math, Physics]
  Health and Medicine: [Basic_Medical_Science, Clinical_Medicine, Diagnostics_and_Laboratory_Medicine, Pharmacy, Public_Health]
  Humanities and Social Science: [History, Literature, Sociology, Psychology]
  Tech and Engineering:
    [Agriculture, Architecture_and_Engineering, Computer_Science, Electronics, Energy_and_Power, Materials, Mechanical_Engineering]
