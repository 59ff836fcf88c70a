defaults:
  - run
  - _self_

dtype: auto # float32 is the sharpest check
