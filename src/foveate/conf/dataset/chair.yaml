name: chair
_target_: foveate.benchmarks.chair.Chair
split: val2014  # or train2014, for calibration
ids: null  # a list of image ids, a file of them, or a file of captions
count: null  # without `ids`, this many of the lowest ids; by default 500, which are AdaIAT's
seed: null  # draw `count` images at random instead
path: null  # COCO's folder, with annotations/ and val2014/; by default what is needed is downloaded
images: null  # the split's image folder
truth: null  # JSON of image id to objects, in place of the annotations
vocabulary: null  # CHAIR's synonyms.txt; by default the copy from `foveate prepare dataset=chair`
root: ${data}
