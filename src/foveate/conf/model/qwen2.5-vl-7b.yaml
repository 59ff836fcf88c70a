name: qwen2.5-vl-7b
hub_id: Qwen/Qwen2.5-VL-7B-Instruct
path: ${.hub_id} # a hub id or a folder
type: qwen2_5_vl
depth: 28
heads: 28
parameters_billions: 8.29
gpu_dtype: bfloat16
tiles: false # this family has none
thinking: false # true for a checkpoint whose prompt opens <think>

# Method defaults. "Ours" is LLaVA-1.5-7B's window scaled to this depth, with its strengths.
carve: {layers: [20, 25]} # the paper's
pai: {layers: [2, 27], alpha: 0.5} # ours
hgai: {layers: [4, 15], alpha: 0.5} # ours
iat: {layers: [4, 15], alpha: 0.8} # ours
adaiat: {layers: [5, 15], alpha: 9, beta: 0.25, stats: authors-qwen2.5-vl-7b} # released
vicrop: {layer: 22, base: 224} # released
zoom: {layers: [18, 26], word_layers: [8, 17]} # ours: SmolVLM-256M's, scaled to this depth
dola: {exits: [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26]} # ours
deco: {exits: [18, 19, 20, 21, 22, 23, 24]} # ours
zoomeye: {size: 448, with_original: true} # ours
# The next five are ours: LLaVA-1.5-7B's, scaled to this model's depth and width.
vaf: {layers: [8, 12]}
var: {layers: [2, 26], released_layers: [2, 27], dims: null, tau: 18.7}
spin: {layers: [0, 27]}
vista: {layers: [0, 27], mix_layers: [22, 26], strength: 0.1, normed: true}
memvr: {layers: [5, 13]}

# What the authors' code does with this family, for protocol=carve and protocol=adaiat.
authors:
  carve_max_pixels: 200704
  carve_snap: true
  adaiat_repetition_penalty: 1.05
