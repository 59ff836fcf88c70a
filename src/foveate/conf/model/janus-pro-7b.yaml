name: janus-pro-7b
hub_id: deepseek-community/Janus-Pro-7B
path: ${.hub_id} # a hub id or a folder
type: janus
depth: 30
heads: 32
parameters_billions: 7.4
gpu_dtype: bfloat16
tiles: false # this family has none
thinking: false # true for a checkpoint whose prompt opens <think>

# Method defaults. "Ours" is LLaVA-1.5-7B's window scaled to this depth, with its strengths.
carve: {layers: [19, 23]} # ours
pai: {layers: [2, 29], alpha: 0.5} # ours
hgai: {layers: [5, 16], alpha: 0.5} # ours
iat: {layers: [5, 16], alpha: 0.8} # ours
adaiat: {layers: [5, 16], alpha: 6, beta: 0.5, stats: "${statistics}/${model.name}.json"} # ours
vicrop: {layer: 13, base: 384} # ours
zoom: {layers: [19, 28], word_layers: [9, 18]} # ours: SmolVLM-256M's, scaled to this depth
dola: {exits: [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28]} # ours
deco: {exits: [19, 20, 21, 22, 23, 24, 25, 26]} # ours
zoomeye: {size: 384, with_original: false} # ours
# The next five are ours: LLaVA-1.5-7B's, scaled to this model's depth and width.
vaf: {layers: [8, 13]}
var: {layers: [2, 28], released_layers: [2, 29], dims: null, tau: 20}
spin: {layers: [0, 29]}
vista: {layers: [0, 29], mix_layers: [23, 28], strength: 0.1, normed: true}
memvr: {layers: [6, 14]}
