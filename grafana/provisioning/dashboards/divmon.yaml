apiVersion: 1
providers:
  - name: divmon
    type: file
    folder: Divergence monitor
    options:
      path: /etc/grafana/dashboards
