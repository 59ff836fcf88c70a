name: shr
_target_: foveate.benchmarks.shr.Shr
path: null  # the folder of val_images_final.json and shr_factual_part*.jsonl; by default all is downloaded
images: null  # Visual Genome's images, in one folder or in VG_100K/ and VG_100K_2/; by default images/ in `path`
root: ${data}
