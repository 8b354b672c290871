rules: ../fallback.yaml
scaling:
  - name: the maximum holds for all targets together
    steps:
      - {replicas: 12, signals: {duty_cycle: 100%}, expect: {replicas: 16, hold: max}}
