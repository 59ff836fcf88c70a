name: adaiat_quality
note: >-
  The authors' protocol and released method. They released no code for these benchmarks, so the prompts are the
  benchmarks' own or that of their CHAIR scripts, and the rule for Self-BLEU is inferred from their released captions.
grid:
  model: llava-1.5-7b
  dataset: openchair,shr,iiw400
  protocol: adaiat
  method: baseline,pai,hgai,iat,adaiat_released
