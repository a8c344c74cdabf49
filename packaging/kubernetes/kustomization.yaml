apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - runtimeclass.yaml
  - rbac.yaml
  - agent.yaml
  - scheduler.yaml
  - metrics.yaml
  - validating-policies.yaml
patches:
  # runtimeclass.yaml is also applied alone, on nodes that have no label.
  - patch: |
      apiVersion: node.k8s.io/v1
      kind: RuntimeClass
      metadata: {name: tfgpu}
      scheduling:
        nodeSelector: {tfgpu: "true"}
        tolerations: [{key: nvidia.com/gpu, operator: Exists}]
configMapGenerator:
  - name: tfgpu-scheduler
    namespace: tfgpu
    files: [scheduler-config.yaml]
images:
  # The image that you built from Containerfile and pushed.
  - name: tfgpu-cluster
    newName: localhost/tfgpu-cluster
    newTag: 0.2.0
  # Keep it at your API server's minor version.
  - name: kube-scheduler
    newName: registry.k8s.io/kube-scheduler
    newTag: v1.34.3
