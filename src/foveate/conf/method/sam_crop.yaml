_target_: foveate.methods.tool_crops.SamCrop
clip: openai/clip-vit-base-patch32
sam: facebook/sam-vit-huge
points_per_side: 32
