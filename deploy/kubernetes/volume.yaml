apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fairness-exporter
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
