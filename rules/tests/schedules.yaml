rules: ../schedules.yaml
scaling:
  - name: the floor comes in time for eight o'clock, in summer too
    start: 2026-07-06T07:50:00+02:00
    steps:
      - {for: 5m, signals: {duty_cycle: 10%}, expect: {replicas: 1}}
      - {for: 6m, signals: {duty_cycle: 10%}, expect: {replicas: 4, hold: schedule}}
  - name: the weekend's cap holds under load
    start: 2026-01-10T12:00:00+01:00
    steps:
      - {replicas: 2, signals: {duty_cycle: 100%}, expect: {replicas: 2, hold: schedule}}
