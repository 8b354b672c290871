rules: ../dcgm.yaml
scaling:
  - name: it grows outside the tolerance, and not within it
    steps:
      - {replicas: 4, signals: {duty_cycle: 65%}, expect: {replicas: 4}}
      - {signals: {duty_cycle: 90%}, expect: {replicas: 6}}
