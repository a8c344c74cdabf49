{{ .Files.Get "runtimeclass.yaml" -}}
scheduling:
  nodeSelector: {{ toJson .Values.gpuNodes.selector }}
  tolerations: {{ toJson .Values.gpuNodes.tolerations }}
