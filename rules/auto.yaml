# State the goal, and let gpuscale forecast demand and find the headroom.
version: 1
prometheus: {url: "http://127.0.0.1:9090"}

scaling:
  - name: vision
    target:
      kubernetes: {namespace: default, deployment: vision}
    replicas: {min: 1, max: 100}
    startup: 180s             # a first guess; the real time is measured
    signals:
      - {duty_cycle: auto, on_time: 99%}
