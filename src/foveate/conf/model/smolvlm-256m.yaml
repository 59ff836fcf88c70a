name: smolvlm-256m
hub_id: HuggingFaceTB/SmolVLM-256M-Instruct
path: ${.hub_id} # a hub id or a folder
type: idefics3
depth: 30
heads: 9
parameters_billions: 0.256
gpu_dtype: bfloat16
tiles: false # true cuts an image into up to 16 tiles, as its own processor does
thinking: false # true for a checkpoint whose prompt opens <think>

# Method defaults, all ours: LLaVA-1.5-7B's windows scaled to this depth. IAT loops here at the paper's 0.8.
carve: {layers: [19, 23]}
pai: {layers: [2, 29], alpha: 0.5}
hgai: {layers: [5, 16], alpha: 0.5}
iat: {layers: [5, 16], alpha: 0.3}
adaiat: {layers: [5, 16], alpha: 6, beta: 0.5, stats: "${statistics}/${model.name}.json"}
vicrop: {layer: 13, base: 336}
zoom: {layers: [19, 28], word_layers: [9, 18]}
dola: {exits: [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28]}
deco: {exits: [19, 20, 21, 22, 23, 24, 25, 26]}
zoomeye: {size: 512, with_original: "${model.tiles}"}
# The next five are ours: LLaVA-1.5-7B's, scaled to this model's depth and width.
vaf: {layers: [8, 13]}
var: {layers: [2, 28], released_layers: [2, 29], dims: null, tau: 7.5}
spin: {layers: [0, 29]}
vista: {layers: [0, 29], mix_layers: [23, 28], strength: 0.05, normed: true} # it loops at 0.17
memvr: {layers: [6, 14]}
