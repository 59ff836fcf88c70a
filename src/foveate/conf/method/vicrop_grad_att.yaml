_target_: foveate.methods.vicrop.ViCrop
map: grad_att
base: ${model.vicrop.base}
layer: ${model.vicrop.layer}
stretch: ${oc.select:protocol.stretch_vicrop,false} # as released under protocol=carve
