name: openchair
_target_: foveate.benchmarks.openchair.OpenChair
hub: moranyanuka/OpenCHAIR
rows: 4863  # or 2000, the hub's first edition
path: null  # a Parquet, JSON Lines or CSV file of rows with `image` and `text`, in place of the hub's
images: null  # where the `image` of such a file's rows lies; by default beside it
concreteness: null  # Brysbaert's table; by default the one beside `path`, or else it is downloaded
root: ${data}
