apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - worker.yaml
  - ui.yaml

labels:
  - pairs:
      app.kubernetes.io/name: divmon
    includeSelectors: true

images:
  - name: divergence-monitor
    newTag: 0.3.0

# Its name carries a hash of the file, so a change of settings restarts the pods.
configMapGenerator:
  - name: divmon
    files: [divmon.toml]

patches:
  - path: pod.yaml
    target:
      kind: Deployment
