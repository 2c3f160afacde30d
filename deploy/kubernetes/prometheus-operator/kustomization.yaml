# The base, with scraping and alerts for a cluster that runs the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base
  - pod-monitor.yaml
  - rules.yaml
