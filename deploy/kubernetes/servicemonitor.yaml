apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: fairness-exporter
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fairness-exporter}
  endpoints:
    - {port: http, path: /metrics, interval: 60s}
