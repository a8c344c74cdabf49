apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: tfgpu
    pluginConfig:
      # No node advertises tfgpu/percent. The extender judges it, GPU by GPU.
      - name: NodeResourcesFit
        args: {ignoredResourceGroups: [tfgpu]}
leaderElection:
  leaderElect: true
  resourceNamespace: kube-system
  resourceName: tfgpu-scheduler
# The scheduler picks a sample of the nodes before it asks the extender, and the only room may be outside it.
percentageOfNodesToScore: 100
extenders:
  - urlPrefix: http://127.0.0.1:10280
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 5
    nodeCacheCapable: true
    httpTimeout: 30s
