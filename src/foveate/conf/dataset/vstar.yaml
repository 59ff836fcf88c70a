name: vstar
_target_: foveate.benchmarks.vstar.Vstar
hub: [lmms-lab-encoder/vstar-bench, lmms-lab/vstar-bench]  # tried in order, when there is no local copy
path: null  # test_questions.jsonl, or its folder
images: null  # holds direct_attributes/ and relative_position/; by default the folder of the questions
root: ${data}
