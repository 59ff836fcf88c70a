name: mme
_target_: foveate.benchmarks.mme.Mme
tasks: null  # hallucination, perception, cognition, or a list of tasks; by default all
hub: [lmms-lab-encoder/MME, lmms-lab/MME]  # tried in order, when there is no local copy
path: null  # the official release, with a folder for each task; or the scorer's folder, with a .txt file for each
images: null  # the official release, if `path` has only the questions
root: ${data}
