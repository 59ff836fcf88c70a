name: aokvqa
_target_: foveate.benchmarks.aokvqa.Aokvqa
hub: [HuggingFaceM4/A-OKVQA]  # tried in order, when there is no local copy
path: null  # aokvqa_v1p0_val.json, or its folder
images: null  # COCO's val2017 folder; by default the images needed are downloaded
root: ${data}
mode: direct  # or choice
