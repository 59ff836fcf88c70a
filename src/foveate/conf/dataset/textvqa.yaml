name: textvqa
_target_: foveate.benchmarks.textvqa.Textvqa
hub: [lmms-lab-encoder/textvqa, lmms-lab/textvqa]  # tried in order, when there is no local copy
path: null  # TextVQA_0.5.1_val.json, or its folder
images: null  # by default train_images/ beside the questions
root: ${data}
