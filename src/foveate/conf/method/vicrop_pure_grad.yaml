_target_: foveate.methods.vicrop.ViCrop
map: pure_grad
base: ${model.vicrop.base}
general: Write a general description of the image.
suffix: ${protocol.suffix.open}
stretch: ${oc.select:protocol.stretch_vicrop,false} # as released under protocol=carve
