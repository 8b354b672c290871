# Run beside an HPA and change nothing, to compare the two before handing over.
version: 1
prometheus: {url: "http://127.0.0.1:9090"}

scaling:
  - name: vision
    target:
      kubernetes: {namespace: default, deployment: vision}
    replicas: {min: 1, max: 20}
    mode: observe             # to take over, delete the HPA and this line
    signals:
      - duty_cycle: 60%
