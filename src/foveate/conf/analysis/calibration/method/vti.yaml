# `foveate calibrate method=vti` writes VTI's directions to method.directions.
demonstrations:
  path: null # a file of your own; null downloads the authors' 100
  images: null # their folder; null is that file's, or COCO's train2014 for the authors'
  count: 70 # drawn with the seed, if the file has more
  trials: 50 # masked copies of each image
  mask_ratio: 0.99 # the share of the patches that a copy hides
  seed: 42
  as_released: false # true keeps two slips of the authors' code
