_target_: foveate.methods.agla.Agla
alpha: 2.0
beta: 0.5
first_step_only: false
blip: Salesforce/blip-itm-large-coco # a hub id or a folder
second_image: null # a file that stands in for every masked image, as a control
