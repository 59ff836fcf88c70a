name: qwen3-vl-2b
hub_id: Qwen/Qwen3-VL-2B-Instruct
path: ${.hub_id} # a hub id or a folder
type: qwen3_vl
depth: 28
heads: 16
parameters_billions: 2.13
gpu_dtype: bfloat16
tiles: false # this family has none
thinking: false # true for a -Thinking checkpoint in `path`

# Method defaults, all ours and not tuned: LLaVA-1.5-7B's windows scaled to this depth, with its strengths.
carve: {layers: [18, 22]}
pai: {layers: [2, 27], alpha: 0.5}
hgai: {layers: [4, 15], alpha: 0.5}
iat: {layers: [4, 15], alpha: 0.8}
adaiat: {layers: [4, 15], alpha: 6, beta: 0.5, stats: "${statistics}/${model.name}.json"}
vicrop: {layer: 12, base: 256}
zoom: {layers: [18, 26], word_layers: [8, 17]} # ours: SmolVLM-256M's, scaled to this depth
# DoLa skips exit 0 here: the output head is tied to the embeddings, so that exit would predict its own input.
dola: {exits: [2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26]}
deco: {exits: [18, 19, 20, 21, 22, 23, 24]}
zoomeye: {size: 512, with_original: true}
# The next five are ours: LLaVA-1.5-7B's, scaled to this model's depth and width.
vaf: {layers: [8, 12]}
var: {layers: [2, 26], released_layers: [2, 27], dims: null, tau: 14.1}
spin: {layers: [0, 27]}
vista: {layers: [0, 27], mix_layers: [22, 26], strength: 0.1, normed: true}
memvr: {layers: [5, 13]}

# Ours too: protocol=carve allows the 256 tokens that CARVE's code allows Qwen2.5-VL.
authors:
  carve_max_pixels: 262144
  carve_snap: true
