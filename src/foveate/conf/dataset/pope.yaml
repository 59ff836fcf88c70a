name: pope
_target_: foveate.benchmarks.pope.Pope
source: coco  # aokvqa, gqa, or repope for COCO's questions with corrected labels
hub: [lmms-lab-encoder/POPE, lmms-lab/POPE]  # tried in order for coco and repope, when there is no local copy
path: null  # the folder of the splits' files, such as coco_pope_random.json, or one of them
images: null  # COCO's val2014 folder, or GQA's images; by default the COCO images needed are downloaded
root: ${data}
splits: [random, popular, adversarial]
