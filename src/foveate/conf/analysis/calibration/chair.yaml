# What `foveate calibrate` changes in dataset=chair. Other datasets are left as they are.
split: train2014
count: 10000
