apiVersion: apps/v1
kind: Deployment
metadata:
  name: divmon-worker
spec:
  template:
    spec:
      containers:
        - name: divmon
          env:
            - name: DIVMON_OTLP_GRPC_PORT
              value: "4317"
            - name: DIVMON_OTLP_PORT
              value: "4318"
            - name: DIVMON_HTTP_TOKEN_FILE
              value: /etc/divmon/secret/otlp-token
          ports:
            - name: otlp-grpc
              containerPort: 4317
            - name: otlp-http
              containerPort: 4318
