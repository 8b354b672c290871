rules: ../shadow-hpa.yaml
scaling:
  - name: it says what it would do, and does nothing
    steps:
      - {replicas: 4, signals: {duty_cycle: 90%}, expect: {replicas: 4, wish: 6, hold: observe}}
