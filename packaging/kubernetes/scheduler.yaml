apiVersion: apps/v1
kind: Deployment
metadata: {name: tfgpu-scheduler, namespace: tfgpu}
spec:
  # More are safe: only the scheduler that holds the lock calls its extender.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tfgpu-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tfgpu-scheduler}
    spec:
      serviceAccountName: tfgpu-scheduler
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: kube-scheduler
          command: [kube-scheduler]
          args: [--config=/etc/tfgpu-scheduler/scheduler-config.yaml, --secure-port=10259]
          ports: [{name: scheduler, containerPort: 10259}]
          livenessProbe: {httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}, timeoutSeconds: 5}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/tfgpu-scheduler, readOnly: true}
        - name: extender
          image: tfgpu-cluster
          args: [extender, --namespace=tfgpu, --status-ip=$(POD_IP)]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports: [{name: extender, containerPort: 10281}]
          livenessProbe: {httpGet: {path: /healthz, port: extender}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: extender}, timeoutSeconds: 5}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
      volumes:
        - name: config
          configMap: {name: tfgpu-scheduler}
