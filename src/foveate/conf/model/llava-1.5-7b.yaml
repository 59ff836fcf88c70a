name: llava-1.5-7b
hub_id: llava-hf/llava-1.5-7b-hf
path: ${.hub_id} # a hub id or a folder
type: llava
depth: 32
heads: 32
parameters_billions: 7.06
gpu_dtype: float16
tiles: false # this family has none
thinking: false # true for a checkpoint whose prompt opens <think>

# Method defaults, all from the papers or their released code.
carve: {layers: [20, 25]}
pai: {layers: [2, 31], alpha: 0.5}
hgai: {layers: [5, 17], alpha: 0.5}
iat: {layers: [5, 17], alpha: 0.8}
adaiat: {layers: [5, 17], alpha: 6, beta: 0.5, stats: authors-llava-1.5-7b}
vicrop: {layer: 14, base: 336}
zoom: {layers: [20, 30], word_layers: [10, 19]} # ours: SmolVLM-256M's, scaled to this depth
dola: {exits: [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30]}
deco: {exits: [20, 21, 22, 23, 24, 25, 26, 27, 28]}
zoomeye: {size: 336, with_original: false}
vaf: {layers: [9, 14]}
var: {layers: [2, 30], released_layers: [2, 31], dims: [1415, 2533], tau: 20}
spin: {layers: [0, 31]}
vista: {layers: [0, 31], mix_layers: [25, 30], strength: 0.17, normed: false}
memvr: {layers: [6, 15]}

# What the authors' code does with this family, for protocol=carve and protocol=adaiat.
authors:
  carve_template: "{images}\nUSER: {text}\nASSISTANT:"
  adaiat_fit: pad
  adaiat_system: >-
    A chat between a curious user and an artificial intelligence assistant.
    The assistant gives helpful, detailed, and polite answers to the user's questions.
