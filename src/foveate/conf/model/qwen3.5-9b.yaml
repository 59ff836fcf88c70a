name: qwen3.5-9b
hub_id: Qwen/Qwen3.5-9B
path: ${.hub_id} # a hub id or a folder
type: qwen3_5
depth: 32
heads: 16
parameters_billions: 9.4
gpu_dtype: bfloat16
tiles: false # this family has none
thinking: false # true lets it reason before it answers

# Method defaults, all ours and not tuned: the attention layers (3, 7, 11, ...) nearest to LLaVA-1.5-7B's windows.
carve: {layers: [19, 27]}
pai: {layers: [3, 31], alpha: 0.5}
hgai: {layers: [7, 15], alpha: 0.5}
iat: {layers: [7, 15], alpha: 0.8}
adaiat: {layers: [7, 15], alpha: 6, beta: 0.5, stats: "${statistics}/${model.name}.json"}
vicrop: {layer: 15, base: 256}
zoom: {layers: [20, 30], word_layers: [10, 19]} # ours: SmolVLM-256M's, scaled to this depth
dola: {exits: [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30]}
deco: {exits: [20, 21, 22, 23, 24, 25, 26, 27, 28]}
zoomeye: {size: 512, with_original: true}
# The next five are ours: LLaVA-1.5-7B's, scaled to this model's depth and width.
vaf: {layers: [9, 14]}
var: {layers: [2, 30], released_layers: [2, 31], dims: null, tau: 20}
spin: {layers: [0, 31]}
vista: {layers: [0, 31], mix_layers: [25, 30], strength: 0.1, normed: true}
memvr: {layers: [6, 15]}

# Ours too: protocol=carve allows the 256 tokens that CARVE's code allows Qwen2.5-VL.
authors:
  carve_max_pixels: 262144
  carve_snap: true
