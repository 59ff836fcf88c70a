# @package _global_
analysis:
  name: carve
  examples: 3
  shares: [1, 0.8, 0.6, 0.4, 0.3, 0.2, 0.1, 0.05]
grid:
  method: carve
