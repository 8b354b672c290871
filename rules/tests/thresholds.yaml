rules: ../thresholds.yaml
scaling:
  - name: a backlog must last two minutes
    steps:
      - {replicas: 4, for: 90s, signals: {backlog: 150}, expect: {replicas: 4}}
      - {for: 1m, signals: {backlog: 150}, expect: {replicas: 6}}
  - name: a large backlog adds half at once
    steps:
      - {replicas: 10, signals: {backlog: 800}, expect: {replicas: 15}}
  - name: a short queue gives back one replica
    steps:
      - {replicas: 4, for: 11m, signals: {backlog: 2}, expect: {replicas: 3}}
