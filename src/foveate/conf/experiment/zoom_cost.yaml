# Accuracy against cost: does a crop beat simply giving the model more pixels? See docs/zoom.md.
name: zoom_cost
note: The baseline with tiles=true sees the whole image at the model's full resolution. The other rows see no tiles.
grid: {model: smolvlm-256m, dataset: vstar}
cells:
  - {method: "baseline,second_look,random_crop,carve,vicrop_rel_att,zoomeye,zoom", model.tiles: "false"}
  - {method: baseline, model.tiles: "true"}
