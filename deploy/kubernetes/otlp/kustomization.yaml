# Has the workers take OpenTelemetry traces. List it under `components` in a kustomization that holds the base.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - service.yaml

patches:
  - path: worker.yaml
