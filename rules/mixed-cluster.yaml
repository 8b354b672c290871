# A shared cluster of three GPU models, routed for the soonest finish.
version: 1

tiers:
  - name: h100
    gpu: H100 SXM
    price: 6.88
    count: 16                 # for tests and simulation; live capacity is read from the cluster
    kubernetes: {node_selector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
  - name: a100
    gpu: A100 80GB
    price: 3.43
    count: 16
    kubernetes: {node_selector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}}
  - name: l4
    gpu: L4
    price: 0.8
    count: 32
    kubernetes: {node_selector: {nvidia.com/gpu.product: NVIDIA-L4}}

routing:
  objective: time
  queue: {kubernetes: {namespace: default}}
  speeds:                     # relative; write your own, or let them be learned
    embeddings: {h100: 1.2, a100: 1.1, l4: 1}
    fine-tune: {h100: 6, a100: 2.5, l4: 1}
  rules:
    - {name: notebooks, when: {labels: {app: notebook}}, tiers: [l4]}
  limits:
    - {name: research, when: {labels: {team: research}}, gpus: {h100: 8}}
