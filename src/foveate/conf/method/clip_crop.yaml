_target_: foveate.methods.tool_crops.ClipCrop
clip: openai/clip-vit-base-patch32
rounds: 20
