_target_: foveate.methods.vicrop.ViCrop
map: rel_att
base: ${model.vicrop.base}
layer: ${model.vicrop.layer}
general: Write a general description of the image.
suffix: ${protocol.suffix.open}
stretch: ${oc.select:protocol.stretch_vicrop,false} # as released under protocol=carve
