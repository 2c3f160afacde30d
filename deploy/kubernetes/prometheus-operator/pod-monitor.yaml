apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: divmon
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: divmon
      app.kubernetes.io/component: worker
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
