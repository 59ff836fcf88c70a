# The settings of CARVE's and ViCrop's released code, with no repetition penalty in any pass.
defaults: [standard, _self_]
name: carve
template: ${oc.select:model.authors.carve_template,null}
max_pixels: ${oc.select:model.authors.carve_max_pixels,null}
snap: ${oc.select:model.authors.carve_snap,false}
gpu_dtype: bfloat16 # for LLaVA too
scorer: vicrop
stretch_vicrop: true
suffix:
  open: " Answer the question using a single word or phrase."
  choice: "\nAnswer with the option's letter from the given choices directly.${.open}"
