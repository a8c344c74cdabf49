{{- /* The API version in which this cluster has MutatingAdmissionPolicy. It is empty if there is none. */}}
{{- define "tfgpu.mutatingVersion" }}
  {{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
    admissionregistration.k8s.io/v1
  {{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
    admissionregistration.k8s.io/v1beta1
  {{- end }}
{{- end }}
