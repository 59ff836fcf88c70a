name: iiw400
_target_: foveate.benchmarks.iiw400.Iiw400
bert: microsoft/deberta-xlarge-mnli  # BERTScore's encoder, a hub id or a folder; null leaves BERTScore out
bert_layer: null  # the block whose output is compared; null is 40 for this model, 10 for roberta-base, 5 for DistilBERT
path: null  # data.jsonl, or its folder; by default the descriptions and images are downloaded
images: null  # the folder of aar_test_04600.jpg to aar_test_04999.jpg; by default images/ beside data.jsonl
root: ${data}
