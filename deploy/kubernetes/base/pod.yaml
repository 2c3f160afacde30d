# What the workers' pods and the live page's have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-deployment
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: divmon
          env:
            - name: DIVMON_CONFIG
              value: /etc/divmon/config/divmon.toml
            - name: DIVMON_HTTP_HOST
              value: 0.0.0.0
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/divmon/config
            - name: secret
              mountPath: /etc/divmon/secret
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: divmon
        - name: secret
          secret:
            secretName: divmon
            defaultMode: 0440
        - name: tmp
          emptyDir: {}
