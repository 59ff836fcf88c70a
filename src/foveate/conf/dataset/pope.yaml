name: pope
_target_: foveate.benchmarks.pope.Pope
hub: [lmms-lab-encoder/POPE, lmms-lab/POPE]  # tried in order, when there is no local copy
path: null  # the folder of coco_pope_{random,popular,adversarial}.json, or one of them
images: null  # COCO's val2014 folder; by default the images needed are downloaded
root: ${data}
splits: [random, popular, adversarial]
