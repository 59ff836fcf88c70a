_target_: foveate.methods.tool_crops.YoloCrop
clip: openai/clip-vit-base-patch32
yolo: yolov8x.pt
