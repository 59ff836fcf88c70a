"""Where questions and images come from: local copies, the Hugging Face hub and COCO's site."""
