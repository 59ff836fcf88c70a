name: amber
_target_: foveate.benchmarks.amber.Amber
part: both  # generative (captions) or discriminative (yes or no)
instruction: "\nPlease answer yes or no." # asked for a single word, models answer "Is the sky sunny?" with "Sunny"
path: null  # AMBER's repository, or its data/ folder; by default the questions and labels are downloaded
images: null  # the folder of AMBER_1.jpg to AMBER_1004.jpg; by default image/ in `path`
root: ${data}
