# @package _global_
name: carve_table4
note: The authors' protocol and the released method, defects included (see docs/methods.md).
grid: {model: qwen2.5-vl-3b, dataset: textvqa, protocol: carve, subset: 1000, seed: range(10)}
cells:
  - method: baseline
  - method: carve_released
    method.general: >-
      'Write a general description of the image.',
      'Describe this image in detail.',
      'Provide a comprehensive overview of the image.',
      'What do you see in this image?',
      'Explain what appears in the image.'
