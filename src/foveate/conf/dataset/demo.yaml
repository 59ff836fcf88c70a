name: demo
_target_: foveate.benchmarks.demo.Demo
part: signs
