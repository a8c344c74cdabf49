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
          args: [--config=/etc/tfgpu-scheduler/scheduler-config.yaml, --secure-port=0]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/tfgpu-scheduler, readOnly: true}
        - name: extender
          image: tfgpu-cluster
          args: [extender]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
      volumes:
        - name: config
          configMap: {name: tfgpu-scheduler}
