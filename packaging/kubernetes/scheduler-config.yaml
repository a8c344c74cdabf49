apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: tfgpu
    plugins:
      # These prefer empty nodes, which strands GPUs. The extender weighs the nodes' CPUs itself.
      score:
        disabled: [{name: NodeResourcesFit}, {name: NodeResourcesBalancedAllocation}]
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
    # A pod's own preferences weigh 2 each, and so come first.
    weight: 1
    nodeCacheCapable: true
    httpTimeout: 30s
