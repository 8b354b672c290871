rules: ../kubernetes.yaml
scaling:
  - name: it grows at once, and shrinks after five minutes
    steps:
      - {replicas: 2, signals: {duty_cycle: 90%}, expect: {replicas: 3}}
      - {for: 5m, signals: {duty_cycle: 60%}}
      - {for: 4m, signals: {duty_cycle: 10%}, expect: {replicas: 3, hold: window}}
      - {for: 2m, signals: {duty_cycle: 10%}, expect: {replicas: 1}}
  - name: no reading, no shrinking
    steps:
      - {replicas: 8, for: 1h, expect: {replicas: 8, hold: signal_absent}}
routing:
  - name: light inference takes the cheapest tier
    job: {kind: inference, memory: 6GiB}
    expect: {tier: t4}
  - name: and moves up when that is full
    job: {kind: inference, memory: 6GiB}
    free: {t4: 0}
    expect: {tier: a100, waits: false}
  - name: large training goes to H100s
    job: {kind: training, parameters: 7B, memory: 30GiB}
    expect: {tier: h100, reason: large training}
  - name: a job that fits nowhere is held
    job: {memory: 200GiB}
    expect: {tier: none}
