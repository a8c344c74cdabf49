apiVersion: apps/v1
kind: DaemonSet
metadata: {name: tfgpu-agent, namespace: {{ quote .Release.Namespace }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tfgpu-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tfgpu-agent}
    spec:
      serviceAccountName: tfgpu-agent
      priorityClassName: {{ quote .Values.agent.priorityClassName }}
      # Only nodes on which tfgpu install has run.
      nodeSelector: {{ toJson .Values.gpuNodes.selector }}
      tolerations: [{operator: Exists}]
      # NVML and the ledger name processes by the node's PIDs.
      hostPID: true
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "tfgpu.image" . }}
          args: [agent, --namespace={{ .Release.Namespace }}, --node=$(NODE), --host-root=/host, --status-ip=$(POD_IP)]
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
          resources: {{ toJson .Values.agent.resources }}
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            # Here it remembers a GPU that hangs NVML.
            - {name: notes, mountPath: {{ printf "/host%s/notes" .Values.agent.dataDir | quote }}}
      volumes:
        - name: host
          hostPath: {path: /}
        - name: notes
          hostPath: {path: {{ printf "%s/notes" .Values.agent.dataDir | quote }}, type: DirectoryOrCreate}
