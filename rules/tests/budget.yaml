rules: ../budget.yaml
scaling:
  - name: search takes GPUs from indexing, once they are free
    steps:
      - {rule: indexing, replicas: 4, signals: {duty_cycle: 80%}}
      - {rule: search, replicas: 4, signals: {duty_cycle: 90%}, expect: {replicas: 4, hold: budget}}
      - {rule: indexing, signals: {duty_cycle: 80%}, expect: {replicas: 2, hold: budget}}
      - {rule: indexing, signals: {duty_cycle: 80%}}
      - {rule: search, signals: {duty_cycle: 90%}, expect: {replicas: 6}}
