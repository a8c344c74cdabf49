{{- with include "tfgpu.mutatingVersion" . }}
{{ $.Files.Get "mutating-policy.yaml" | replace "admissionregistration.k8s.io/v1" . }}
{{- end }}
