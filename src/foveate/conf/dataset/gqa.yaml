# GQA's balanced test-dev set (Hudson and Manning 2019).
defaults: [table, _self_]
name: gqa
hub: [lmms-lab-encoder/GQA, lmms-lab/GQA]
config: testdev_balanced_instructions
split: testdev
rows: 12578
image_table: {config: testdev_balanced_images, id: id, image: image}
id: id
image: imageId
prompt: "{{ question }}\nAnswer the question using a single word or phrase."
max_new_tokens: 16
match: exact
