# The image that you built from Containerfile and pushed.
image:
  repository: localhost/tfgpu-cluster
  # Empty means the chart's version.
  tag: ""
imagePullSecrets: []

# The nodes on which tfgpu install has run. The RuntimeClass gives both settings to every GPU pod.
gpuNodes:
  # Helm adds your labels to this one. To replace it, also set tfgpu to null.
  selector: {tfgpu: "true"}
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]

agent:
  # The nodes' data_dir.
  dataDir: /var/lib/tfgpu
  # GKE allows the system classes only in kube-system, so set both of these to "" there.
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 20m, memory: 64Mi}

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Empty means the cluster's version. Run helm upgrade after upgrading the cluster.
    tag: ""
  replicas: 1
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}

extender:
  resources:
    requests: {cpu: 50m, memory: 64Mi}
