name: aokvqa
_target_: foveate.benchmarks.aokvqa.Aokvqa
hub: null  # a hub repository to use in place of the official files; HuggingFaceM4/A-OKVQA has recompressed images
path: null  # aokvqa_v1p0_val.json, or its folder; by default it is downloaded
images: null  # COCO's val2017 folder; by default the images needed are downloaded
root: ${data}
mode: direct  # or choice
