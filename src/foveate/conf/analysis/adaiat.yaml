# @package _global_
analysis:
  name: adaiat
grid:
  method: baseline,pai,hgai,iat,adaiat
  dataset: chair
