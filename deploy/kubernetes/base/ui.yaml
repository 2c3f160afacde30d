apiVersion: apps/v1
kind: Deployment
metadata:
  name: divmon-ui
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: ui
  template:
    metadata:
      labels:
        app.kubernetes.io/component: ui
    spec:
      containers:
        - name: divmon
          image: divergence-monitor
          args: [ui, --http-token-file, /etc/divmon/secret/http-token]
          ports:
            - name: page
              containerPort: 9465
          startupProbe:
            httpGet: {path: /healthz, port: page}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 24
          readinessProbe:
            httpGet: {path: /healthz, port: page}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: page}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: divmon-ui
spec:
  selector:
    app.kubernetes.io/component: ui
  ports:
    - name: page
      port: 9465
      targetPort: page
