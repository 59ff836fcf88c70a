# Whether a method keeps the model's general ability. Put your own in with method=baseline,NAME.
name: general
note: >-
  The prompts are those of lmms-eval 0.7.3. Replies are read by foveate's standard reader, with no judge model,
  and one that cannot be read is wrong.
grid:
  model: llava-1.5-7b
  dataset: mmbench,mmstar,mmmu,scienceqa,gqa,vizwiz,docvqa,chartqa,realworldqa,mme_realworld_lite,mmvp,hallusionbench
  method: baseline,pai,vcd,carve
