rules: ../auto.yaml
scaling:
  - name: a saturated service grows
    steps:
      - {replicas: 4, for: 1m, signals: {duty_cycle: 100%}, expect: {at_least: 5}}
  - name: a quiet service shrinks
    steps:
      - {replicas: 20, for: 1h, signals: {duty_cycle: 10%}, expect: {at_most: 5}}
  - name: no reading, no shrinking
    steps:
      - {replicas: 20, for: 1h, expect: {replicas: 20}}
