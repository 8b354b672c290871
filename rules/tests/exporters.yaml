rules: ../exporters.yaml
scaling:
  - name: the replicas of a silent host count as busy for a shrink
    steps:
      - {replicas: 4, for: 10m, signals: {duty_cycle: [0.1, 0.1, null, null]}, expect: {replicas: 4}}
  - name: it stops at its maximum
    steps:
      - {replicas: 12, signals: {duty_cycle: 100%}, expect: {replicas: 16, hold: max}}
