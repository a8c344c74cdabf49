{{- /* These are the kustomization's own files, in the release's namespace. */}}
{{- range list "rbac.yaml" "metrics.yaml" "validating-policies.yaml" }}
---
{{ $.Files.Get . | replace "namespace: tfgpu" (printf "namespace: %q" $.Release.Namespace) }}
{{- end }}
