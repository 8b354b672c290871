# An LLM server reads busy and full at any load, so it scales on its own metrics.
version: 1
prometheus: {url: "http://127.0.0.1:9090"}

scaling:
  - name: chat
    target:
      kubernetes: {namespace: default, deployment: chat}
    replicas: {min: 1, max: 8}
    startup: 5m               # loading the weights
    scale_down: {window: 10m}
    signals:
      - {preset: vllm, in_flight: 48, kv_cache: 80%}   # or sglang, tgi, triton
