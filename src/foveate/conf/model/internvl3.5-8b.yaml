name: internvl3.5-8b
hub_id: OpenGVLab/InternVL3_5-8B-HF
path: ${.hub_id} # a hub id or a folder
type: internvl
depth: 36
heads: 32
parameters_billions: 8.53
gpu_dtype: bfloat16
tiles: true # false shows the model only the thumbnail
thinking: false # true for a checkpoint whose prompt opens <think>

# Method defaults, all ours and not tuned: LLaVA-1.5-7B's windows scaled to this depth, with its strengths.
carve: {layers: [22, 28]}
pai: {layers: [2, 35], alpha: 0.5}
hgai: {layers: [6, 19], alpha: 0.5}
iat: {layers: [6, 19], alpha: 0.8}
adaiat: {layers: [6, 19], alpha: 6, beta: 0.5, stats: "${statistics}/${model.name}.json"}
vicrop: {layer: 16, base: 448}
zoom: {layers: [23, 34], word_layers: [11, 22]} # ours: SmolVLM-256M's, scaled to this depth
dola: {exits: [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34]}
deco: {exits: [22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32]}
zoomeye: {size: 448, with_original: "${model.tiles}"}
# The next five are ours: LLaVA-1.5-7B's, scaled to this model's depth and width.
vaf: {layers: [10, 16]}
var: {layers: [2, 34], released_layers: [2, 35], dims: null, tau: 20}
spin: {layers: [0, 35]}
vista: {layers: [0, 35], mix_layers: [28, 34], strength: 0.1, normed: true}
memvr: {layers: [7, 17]}
