# Published gains often rest on a sampled baseline, so every decoding has a baseline of its own here.
name: rivals
note: All methods share AdaIAT's protocol, so the other papers' figures, made under their own, are for orientation only.
grid:
  model: llava-1.5-7b
  protocol: adaiat
cells:
  - {dataset: "pope,chair", method: "baseline,pai,hgai,iat,adaiat,vcd,icd,m3id,dola,dola_released,deco,agla"}
  - {dataset: "pope,chair", decoding: sample, method: "baseline,vcd,icd,m3id,agla,agla_released"}
  - dataset: pope,chair
    decoding: beam
    decoding.count_prompt: true # as in OPERA's code, for it and for its baseline
    method: baseline,opera,opera_released
  - {dataset: pope, method: zoomeye} # it searches for what a question asks about, and a caption asks about nothing
