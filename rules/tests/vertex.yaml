rules: ../vertex.yaml
scaling:
  - name: saturated GPUs ask for more
    steps:
      - {replicas: 2, signals: {duty_cycle: 92%}, expect: {replicas: 4}}
