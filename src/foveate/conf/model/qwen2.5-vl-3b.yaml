name: qwen2.5-vl-3b
hub_id: Qwen/Qwen2.5-VL-3B-Instruct
path: ${.hub_id} # a hub id or a folder
type: qwen2_5_vl
depth: 36
heads: 16
parameters_billions: 3.75
gpu_dtype: bfloat16
tiles: false # this family has none
thinking: false # true for a checkpoint whose prompt opens <think>

# Method defaults. "Ours" is LLaVA-1.5-7B's window scaled to this depth, with its strengths.
carve: {layers: [20, 25]} # the paper's
pai: {layers: [2, 35], alpha: 0.5} # ours
hgai: {layers: [6, 19], alpha: 0.5} # ours
iat: {layers: [6, 19], alpha: 0.8} # ours
adaiat: {layers: [6, 19], alpha: 6, beta: 0.5, stats: "${statistics}/${model.name}.json"} # ours
vicrop: {layer: 22, base: 224} # released
zoom: {layers: [23, 34], word_layers: [11, 22]} # ours: SmolVLM-256M's, scaled to this depth
# DoLa skips exit 0 here: the output head is tied to the embeddings, so that exit would predict its own input.
dola: {exits: [2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34]} # ours
deco: {exits: [22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32]} # ours
zoomeye: {size: 448, with_original: true} # ours
# The next five are ours: LLaVA-1.5-7B's, scaled to this model's depth and width.
vaf: {layers: [10, 16]}
var: {layers: [2, 34], released_layers: [2, 35], dims: null, tau: 14.1}
spin: {layers: [0, 35]}
vista: {layers: [0, 35], mix_layers: [28, 34], strength: 0.1, normed: true}
memvr: {layers: [7, 17]}

# What the authors' code does with this family, for protocol=carve and protocol=adaiat.
authors:
  carve_max_pixels: 200704
  carve_snap: true
  adaiat_repetition_penalty: 1.05
