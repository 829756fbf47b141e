# Pong on a short budget, in bfloat16 and float32: sb3-ilcr benchmark benchmarks/pong-300k.yml --out benchmarks/results
envs: [PongNoFrameskip-v4]
steps: 300_000
eval_pretrained: true
variants:
  ilcr-300k: {algo: ilcr}
  ilcr-300k-float32: {algo: ilcr, policy_kwargs: {use_bfloat16: false}}
blocks:
  - {algos: [ilcr-300k], seeds: [11, 12]}
  - {algos: [ilcr-300k-float32], seeds: [11]}
