rules: ../aws.yaml
scaling:
  - name: instances whose model is still loading are not asked for twice
    steps:
      - {replicas: 4, ready: 2, signals: {duty_cycle: 100%}, expect: {replicas: 4}}
