defaults:
  - run
  - override method: zoom
  - _self_

task: open # open asks for a word or phrase; caption sends the question as it stands, for a long answer
name: ask
