{{- /* A vendor's version, such as v1.34.3+k3s1, has no image of its own. */}}
{{- $clusterVersion := regexFind "^v[0-9]+[.][0-9]+[.][0-9]+" .Capabilities.KubeVersion.Version }}
{{- /* The name follows the content, so that a change restarts the scheduler. */}}
{{- $config := .Files.Get "scheduler-config.yaml" }}
{{- $configName := printf "tfgpu-scheduler-%s" (sha256sum $config | trunc 10) }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $configName }}, namespace: {{ quote .Release.Namespace }}}
data:
  scheduler-config.yaml: {{ toJson $config }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tfgpu-scheduler, namespace: {{ quote .Release.Namespace }}}
spec:
  # More are safe: only the scheduler that holds the lock calls its extender.
  replicas: {{ .Values.scheduler.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: tfgpu-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tfgpu-scheduler}
    spec:
      serviceAccountName: tfgpu-scheduler
      priorityClassName: {{ quote .Values.scheduler.priorityClassName }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.scheduler.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.scheduler.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: scheduler
          image: {{ .Values.scheduler.image.repository }}:{{ .Values.scheduler.image.tag | default $clusterVersion }}
          command: [kube-scheduler]
          args: [--config=/etc/tfgpu-scheduler/scheduler-config.yaml, --secure-port=10259]
          ports: [{name: scheduler, containerPort: 10259}]
          livenessProbe: {httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}, timeoutSeconds: 5}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {{ toJson .Values.scheduler.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/tfgpu-scheduler, readOnly: true}
        - name: extender
          image: {{ include "tfgpu.image" . }}
          args: [extender, --namespace={{ .Release.Namespace }}, --status-ip=$(POD_IP)]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports: [{name: extender, containerPort: 10281}]
          livenessProbe: {httpGet: {path: /healthz, port: extender}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: extender}, timeoutSeconds: 5}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {{ toJson .Values.extender.resources }}
      volumes:
        - name: config
          configMap: {name: {{ $configName }}}
