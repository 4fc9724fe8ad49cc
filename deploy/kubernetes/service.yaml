apiVersion: v1
kind: Service
metadata:
  name: fairness-exporter
spec:
  ports:
    - {name: http, port: 19780, targetPort: http}
