# Without method=, `foveate calibrate` writes AdaIAT's statistics to ${statistics}/MODEL.json.
# The images are COCO's first 10,000 of train2014 (dataset.count), or dataset=custom with a vocabulary.
min_mentions: 100 # of real and of hallucinated objects; with fewer, nothing is written
skip_published: false # leave out the models whose authors' statistics are the default
method: {name: mentions, _target_: foveate.analysis.probes.MentionAttention, dataset: "${dataset}"}
