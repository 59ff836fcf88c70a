# Published gains often rest on a sampled baseline, so every decoding has a baseline of its own here.
name: rivals
note: All methods share AdaIAT's protocol, so the other papers' figures, made under their own, are for orientation only.
grid:
  model: llava-1.5-7b
  protocol: adaiat
cells:
  - {dataset: "pope,chair", method: "baseline,pai,hgai,iat,adaiat,vcd,icd,m3id,dola,dola_released,deco,agla"}
  - {dataset: "pope,chair", method: "vaf,var,fastv,sid,memvr,vti"}
  - {dataset: chair, method: "spin,vista"}
  - {dataset: pope, method: spin, method.keep: 0.8, method.scale: 0.1} # its authors' settings for POPE, as are the next
  - {dataset: pope, method: vista, method.strength: 0.01}
  - {dataset: pope, decoding: sample, method: only, method.threshold: 0.2}
  - {dataset: chair, decoding: sample, method: only}
  - {dataset: "pope,chair", decoding: sample, method: "baseline,vcd,icd,m3id,agla,agla_released,sid"}
  - {dataset: mme, method: "baseline,memvr,sid"}
  - {dataset: mme, method: fastv, method.layer: 3} # as for its published figures
  - dataset: pope,chair
    decoding: beam
    decoding.count_prompt: true # as in OPERA's code, for it and for its baseline
    method: baseline,opera,opera_released
  - {dataset: pope, method: zoomeye} # it searches for what a question asks about, and a caption asks about nothing
