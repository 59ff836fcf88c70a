name: hrbench
_target_: foveate.benchmarks.hrbench.HrBench
size: 4k  # or 8k
hub: [DreamMr/HR-Bench]  # used when there is no local copy
path: null  # hr_bench_4k.parquet or hr_bench_8k.parquet, or their folder
root: ${data}
