apiVersion: v1
kind: ServiceAccount
metadata: {name: tfgpu-agent, namespace: tfgpu}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: tfgpu-scheduler, namespace: tfgpu}
---
# The agent writes reports, and looks up the node that owns its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tfgpu-agent, namespace: tfgpu}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tfgpu-agent, namespace: tfgpu}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tfgpu-agent}
subjects: [{kind: ServiceAccount, name: tfgpu-agent, namespace: tfgpu}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tfgpu-agent}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tfgpu-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tfgpu-agent}
subjects: [{kind: ServiceAccount, name: tfgpu-agent, namespace: tfgpu}]
---
# The scheduler has any scheduler's rights, reads reports, and holds a lock where no agent can write.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tfgpu-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{kind: ServiceAccount, name: tfgpu-scheduler, namespace: tfgpu}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tfgpu-volume-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{kind: ServiceAccount, name: tfgpu-scheduler, namespace: tfgpu}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tfgpu-scheduler, namespace: tfgpu}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tfgpu-scheduler, namespace: tfgpu}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tfgpu-scheduler}
subjects: [{kind: ServiceAccount, name: tfgpu-scheduler, namespace: tfgpu}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tfgpu-scheduler, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tfgpu-scheduler], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tfgpu-scheduler, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tfgpu-scheduler}
subjects: [{kind: ServiceAccount, name: tfgpu-scheduler, namespace: tfgpu}]
---
# The extender evicts pods within their disruption budgets, and checks which handler a pod would get.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tfgpu-extender}
rules:
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tfgpu-extender}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tfgpu-extender}
subjects: [{kind: ServiceAccount, name: tfgpu-scheduler, namespace: tfgpu}]
---
# The scheduler checks who asks for its metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tfgpu-authentication-reader, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: tfgpu-scheduler, namespace: tfgpu}]
