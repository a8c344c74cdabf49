{{- /* The API version in which this cluster has MutatingAdmissionPolicy. It is empty if there is none. */}}
{{- define "tfgpu.mutatingVersion" }}
  {{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
    admissionregistration.k8s.io/v1
  {{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
    admissionregistration.k8s.io/v1beta1
  {{- end }}
{{- end }}

{{- define "tfgpu.image" }}
  {{- $repository := required "set image.repository to the image that you pushed" (.Values.image).repository }}
  {{- printf "%s:%v" $repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}
