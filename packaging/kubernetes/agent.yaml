apiVersion: apps/v1
kind: DaemonSet
metadata: {name: tfgpu-agent, namespace: tfgpu}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tfgpu-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tfgpu-agent}
    spec:
      serviceAccountName: tfgpu-agent
      priorityClassName: system-node-critical
      # Only nodes on which tfgpu install has run.
      nodeSelector: {tfgpu: "true"}
      tolerations: [{operator: Exists}]
      # NVML and the ledger name processes by the node's PIDs.
      hostPID: true
      containers:
        - name: agent
          image: tfgpu-cluster
          args: [agent, --namespace=tfgpu, --node=$(NODE), --host-root=/host, --status-ip=$(POD_IP)]
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports: [{name: status, containerPort: 10281}]
          livenessProbe: {httpGet: {path: /healthz, port: status}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: status}, timeoutSeconds: 5}
          # NVML opens /dev/nvidia*.
          securityContext: {privileged: true, readOnlyRootFilesystem: true, runAsUser: 0}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            # Here it remembers a GPU that hangs NVML. This is the default data_dir.
            - {name: notes, mountPath: /host/var/lib/tfgpu/notes}
      volumes:
        - name: host
          hostPath: {path: /}
        - name: notes
          hostPath: {path: /var/lib/tfgpu/notes, type: DirectoryOrCreate}
