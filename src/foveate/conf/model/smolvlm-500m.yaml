name: smolvlm-500m
hub_id: HuggingFaceTB/SmolVLM-500M-Instruct
path: ${.hub_id} # a hub id or a folder
type: idefics3
depth: 32
heads: 15
parameters_billions: 0.507
gpu_dtype: bfloat16
tiles: false # true cuts an image into up to 16 tiles, as its own processor does
thinking: false # true for a checkpoint whose prompt opens <think>

# Method defaults, all ours: LLaVA-1.5-7B's windows, as the depth is the same. IAT loops here at the paper's 0.8.
carve: {layers: [20, 25]}
pai: {layers: [2, 31], alpha: 0.5}
hgai: {layers: [5, 17], alpha: 0.5}
iat: {layers: [5, 17], alpha: 0.3}
adaiat: {layers: [5, 17], alpha: 6, beta: 0.5, stats: "${statistics}/${model.name}.json"}
vicrop: {layer: 14, base: 336}
zoom: {layers: [20, 30], word_layers: [10, 19]} # ours: SmolVLM-256M's, scaled to this depth
dola: {exits: [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30]}
deco: {exits: [20, 21, 22, 23, 24, 25, 26, 27, 28]}
zoomeye: {size: 512, with_original: "${model.tiles}"}
# The next five are ours: LLaVA-1.5-7B's, scaled to this model's depth and width.
vaf: {layers: [9, 14]}
var: {layers: [2, 30], released_layers: [2, 31], dims: null, tau: 9.7}
spin: {layers: [0, 31]}
vista: {layers: [0, 31], mix_layers: [25, 30], strength: 0.05, normed: true} # as on SmolVLM-256M
memvr: {layers: [6, 15]}
