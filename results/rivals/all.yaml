# For `--config-dir idea`, as idea/experiment/all.yaml.
name: all
grid: {model: smolvlm-256m, dtype: bfloat16, protocol.max_new_tokens.caption: 80, model.adaiat.stats: demo}
cells:
  - dataset: pope,chair
    method: baseline,pai,pai_guided,hgai,iat,adaiat,vaf,var,spin,fastv,vista,memvr,icd,m3id,sid,only,dola,deco,blur
  - {dataset: "pope,chair", method: vcd, method.noise_seed: 0}
  - {dataset: "pope,chair", decoding: beam, method: "baseline,opera"}
