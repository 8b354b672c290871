rules: ../demo.yaml
scaling:
  - name: busy GPUs grow the service that watches them
    rule: on-gpu
    steps:
      - {signals: {duty_cycle: 95%}, expect: {replicas: 4}}
  - name: the one that watches CPU sees no cause
    rule: on-cpu
    steps:
      - {for: 10s, signals: {cpu: 0.1}, expect: {replicas: 2}}
routing:
  - name: large training goes to H100s
    job: {kind: training, parameters: 7B, memory: 30GiB}
    expect: {tier: h100}
