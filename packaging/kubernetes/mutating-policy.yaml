# Gives a pod that asks for a GPU its scheduler and its RuntimeClass, unless it names its own.
# Kubernetes 1.34 and 1.35 have this kind as v1beta1, behind the feature gate MutatingAdmissionPolicy.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: tfgpu}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: asks-for-a-gpu
      expression: |-
        object.metadata.?annotations.orValue({}).exists(key, key.lowerAscii().startsWith('tfgpu.')) ||
        (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container,
          container.?resources.?limits[?'tfgpu/percent'].orValue('0') != '0')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          object.spec.schedulerName != 'default-scheduler' ? [] :
          [JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'tfgpu'}]
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          has(object.spec.runtimeClassName) ? [] :
          [JSONPatch{op: 'add', path: '/spec/runtimeClassName', value: 'tfgpu'}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: tfgpu}
spec:
  policyName: tfgpu
