apiVersion: 1
providers:
  - {name: PARL, type: file, options: {path: /etc/grafana/dashboards}}
