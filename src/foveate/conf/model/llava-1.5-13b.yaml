name: llava-1.5-13b
hub_id: llava-hf/llava-1.5-13b-hf
path: ${.hub_id} # a hub id or a folder
type: llava
depth: 40
heads: 40
parameters_billions: 13.35
gpu_dtype: float16
tiles: false # this family has none
thinking: false # true for a checkpoint whose prompt opens <think>

# Method defaults. "Ours" is LLaVA-1.5-7B's window scaled to this depth, with its strengths.
carve: {layers: [20, 25]} # the paper's
pai: {layers: [2, 39], alpha: 0.5} # ours
hgai: {layers: [6, 21], alpha: 0.5} # ours
iat: {layers: [6, 21], alpha: 0.8} # ours
adaiat: {layers: [6, 21], alpha: 6, beta: 0.5, stats: "${statistics}/${model.name}.json"} # ours
vicrop: {layer: 18, base: 336} # ours
zoom: {layers: [25, 38], word_layers: [12, 24]} # ours: SmolVLM-256M's, scaled to this depth
dola: {exits: [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38]} # ours
deco: {exits: [25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35]} # ours
zoomeye: {size: 336, with_original: false}
# The next five are ours: LLaVA-1.5-7B's, scaled to this model. VAR's dims and tau are its authors'.
vaf: {layers: [11, 18]}
var: {layers: [2, 38], released_layers: [2, 39], dims: [2100, 4743], tau: 20}
spin: {layers: [0, 39]}
vista: {layers: [0, 39], mix_layers: [31, 38], strength: 0.17, normed: false}
memvr: {layers: [8, 19]}

# What the authors' code does with this family, for protocol=carve and protocol=adaiat.
authors:
  carve_template: "{images}\nUSER: {text}\nASSISTANT:"
  adaiat_fit: pad
  adaiat_system: >-
    A chat between a curious user and an artificial intelligence assistant.
    The assistant gives helpful, detailed, and polite answers to the user's questions.
