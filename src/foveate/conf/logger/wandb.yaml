name: wandb
project: ${oc.env:WANDB_PROJECT,foveate}
entity: null                       # null: your default
group: null                        # null: the sweep's name and a hash of its cells
mode: ${oc.env:WANDB_MODE,online}  # online, offline or disabled
samples: 200                       # rows of each run's table
pictures: 12                       # of those rows, how many have a picture
dashboard: true                    # save a workspace for the sweep, when online
timeout_seconds: 60                # to start or finish a run; after that the rest are logged offline
