name: adaiat_ablations
note: >-
  The authors' protocol, released method and dtype (float16 for LLaVA; float32 on a CPU). Departures from their code:
  attention scores are edited in float32, and the grids are ours.
grid: {model: llava-1.5-7b, dataset: chair, protocol: adaiat}
cells:
  - {method: baseline}
  - {method: iat, method.alpha: "0.2,0.4,0.6,0.8,1.0"}
  - {method: adaiat_released, method.alpha: "2,4,6,8,10"}
  - {method: adaiat_released, method.beta: "0,0.25,0.5,0.75,1"}
  # The windows follow the released code, where the paper's 5-18 means layers 5 to 17.
  - {method: iat, method.layers: '[0,4],[5,17],[0,17],[18,${model.pai.layers[1]}],[5,${model.pai.layers[1]}]'}
paper:
  title: Captions, in the layout of AdaIAT's ablations
  rows: {Model: model, Method: method, Setting: variant}
  columns: metric
  metrics: [chair_s, chair_i, f1, distinct_1]
  names: {baseline: Original, adaiat_released: AdaIAT}
