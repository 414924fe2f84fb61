# Three replicas on a PostgreSQL store. Set the image, route /webhook and /reviews to the Service, and make the secrets:
#   kubectl create secret generic sqlvouch --from-env-file=sqlvouch.env    (with SQLVOUCH_STORE=postgres://... added)
#   kubectl create secret generic sqlvouch-key --from-file=sqlvouch.pem
apiVersion: apps/v1
kind: Deployment
metadata: { name: sqlvouch }
spec:
  replicas: 3
  selector: { matchLabels: { app: sqlvouch } }
  template:
    metadata: { labels: { app: sqlvouch } }
    spec:
      automountServiceAccountToken: false
      # A Service of this name would otherwise add variables that start with SQLVOUCH_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: sqlvouch
          image: sqlvouch:0.1.0
          envFrom: [{ secretRef: { name: sqlvouch } }]
          env:
            - { name: SQLVOUCH_PRIVATE_KEY_FILE, value: /run/key/sqlvouch.pem }
            # A pod must not start without it, on a SQLite file of its own.
            - { name: SQLVOUCH_STORE, valueFrom: { secretKeyRef: { name: sqlvouch, key: SQLVOUCH_STORE } } }
          ports: [{ name: http, containerPort: 3000 }]
          livenessProbe: { httpGet: { path: /healthz, port: http } }
          readinessProbe: { httpGet: { path: /readyz, port: http }, timeoutSeconds: 5 }
          resources: { requests: { cpu: "1", memory: 1Gi }, limits: { memory: 5Gi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: key, mountPath: /run/key, readOnly: true }
            - { name: cache, mountPath: /var/lib/sqlvouch }
            - { name: engines, mountPath: /tmp }
      volumes:
        - { name: key, secret: { secretName: sqlvouch-key, defaultMode: 288 } }
        - { name: cache, emptyDir: { sizeLimit: 3Gi } }
        - { name: engines, emptyDir: { sizeLimit: 4Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: sqlvouch }
spec:
  selector: { app: sqlvouch }
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: sqlvouch }
spec:
  minAvailable: 2
  selector: { matchLabels: { app: sqlvouch } }
