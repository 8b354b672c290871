# Scale on the series of a dcgm-exporter that already runs.
version: 1
prometheus:
  url: http://127.0.0.1:9090
  metrics: dcgm

scaling:
  - name: vision
    target:
      kubernetes: {namespace: default, deployment: vision}
    replicas: {min: 1, max: 20}
    average_over: 2m          # its utilisation is a point sample, so take the mean of several
    signals:
      - duty_cycle: 60%
