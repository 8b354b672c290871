# Steps on a backlog, as in a cloud's step scaling.
version: 1
prometheus: {url: "http://127.0.0.1:9090"}

scaling:
  - name: render
    target:
      kubernetes: {namespace: default, deployment: render}
    replicas: {min: 1, max: 30}
    scale_down: {window: 0s}  # `for` does the timing
    signals:
      - name: backlog
        query: 'sum(jobs_waiting{queue="render"})'
        thresholds:
          - {above: 100, for: 2m, add: 2}
          - {above: 500, add: 50%}
          - {below: 10, for: 10m, remove: 1}
