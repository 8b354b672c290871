# Scale a model server on GPU duty cycle, and send each job to the cheapest GPU tier that fits it.
version: 1
prometheus:
  url: http://127.0.0.1:9090
interval: 15s

scaling:
  - name: vision
    target:
      kubernetes: {namespace: default, deployment: vision}
    replicas: {min: 1, max: 20}
    average_over: 1m
    scale_down: {window: 5m}
    signals:
      - duty_cycle: 60%

tiers:
  - name: h100
    gpu: H100 SXM
    price: 6.88
    kubernetes: {node_selector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
  - name: a100
    gpu: A100 40GB
    price: 2.74
    kubernetes: {node_selector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB}}
  - name: t4
    gpu: T4
    price: 0.53
    kubernetes: {node_selector: {nvidia.com/gpu.product: Tesla-T4}}

routing:
  queue: {kubernetes: {namespace: default}}
  rules:
    - {name: large training, when: {kind: training, parameters: ">= 7B"}, tiers: [h100]}
