rules: ../scale-to-zero.yaml
scaling:
  - name: it sleeps after 15 idle minutes, and wakes on a request
    steps:
      - {replicas: 1, for: 14m, signals: {duty_cycle: 0, requests: 0}, expect: {replicas: 1}}
      - {for: 10m, signals: {duty_cycle: 0, requests: {empty: true}}, expect: {replicas: 0}}
      - {signals: {requests: 0.1}, expect: {replicas: 1}}
  - name: a failed query is not an idle service
    steps:
      - {replicas: 1, for: 1h, signals: {duty_cycle: 0}, expect: {replicas: 1}}
