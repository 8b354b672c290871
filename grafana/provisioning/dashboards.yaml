# Copy to /etc/grafana/provisioning/dashboards/gpuscale.yaml.
apiVersion: 1
providers:
  - name: gpuscale
    folder: gpuscale
    type: file
    options:
      path: /usr/share/gpuscale/grafana/dashboards
