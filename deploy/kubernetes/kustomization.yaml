# kubectl create secret generic fairness-exporter --from-file=db-password
# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - volume.yaml
  - service.yaml
  # These two need the Prometheus Operator.
  - servicemonitor.yaml
  - prometheusrule.yaml

labels:
  - pairs: {app.kubernetes.io/name: fairness-exporter}
    includeSelectors: true

# Set newName to where you pushed the image.
images:
  - name: fairness-exporter
    newName: fairness-exporter
    newTag: 0.1.0

# The generated name holds a hash of the file, so a change to the config restarts the pod.
configMapGenerator:
  - name: fairness-exporter
    files: [fairness.yaml]
