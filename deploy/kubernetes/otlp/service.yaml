apiVersion: v1
kind: Service
metadata:
  name: divmon-otlp
  labels:
    app.kubernetes.io/name: divmon
spec:
  selector:
    app.kubernetes.io/name: divmon
    app.kubernetes.io/component: worker
  ports:
    - name: otlp-grpc
      port: 4317
      targetPort: otlp-grpc
      appProtocol: grpc
    - name: otlp-http
      port: 4318
      targetPort: otlp-http
