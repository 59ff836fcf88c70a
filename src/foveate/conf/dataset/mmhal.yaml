name: mmhal
_target_: foveate.benchmarks.mmhal.Mmhal
path: null  # response_template.json, or its folder; by default the questions and images are downloaded
images: null  # by default images/ beside the questions
root: ${data}
