# Written by `make generate`. Do not edit.
builtInPrefixes:
- gpu.intel.com/
- intel.com/gpu
- nvidia.com/
- amd.com/
- deviceclass.resource.kubernetes.io/
configurations:
- apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata:
    name: gpuwarden
    labels:
      admissions.enforcer/disabled: 'true'
    annotations:
      admissions.enforcer/disabled: 'true'
  webhooks:
  - name: pods.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /mutate
    rules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - CREATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.resourceClaims) || object.spec.?overhead.orValue({}).exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE')) || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))))
    - name: unmirrored
      expression: '!(object.metadata.?annotations[?''kubernetes.io/config.mirror''].hasValue() && request.userInfo.?groups.orValue([]).exists(g,
        g in [''system:nodes'', ''system:masters'']))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
    reinvocationPolicy: IfNeeded
  - name: resourceclaims.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /mutate
    rules:
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - v1
      resources:
      - resourceclaims
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: changed
      expression: oldObject == null || (oldObject.metadata.?annotations[?'gpuwarden.dev/original-requests'].hasValue() &&
        (object.spec != oldObject.spec || !object.metadata.?annotations[?'gpuwarden.dev/original-requests'].hasValue()))
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: pins.pods.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /mutate
    rules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: reapplied
      expression: (oldObject.metadata.?annotations[?'gpuwarden.dev/original-nodes'].hasValue() && (object.spec.?nodeSelector
        != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity)) || oldObject.spec.?tolerations.orValue([]).exists(t,
        !has(t.tolerationSeconds) && !(t in object.spec.?tolerations.orValue([])))
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: jobs.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /mutate
    rules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - jobs
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.template.spec.resourceClaims) || object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))))
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org''])'
    - name: changed
      expression: oldObject == null || object.?spec.?suspend.orValue(false) != oldObject.?spec.?suspend.orValue(false) ||
        object.metadata.?annotations[?'gpuwarden.dev/queued'].orValue('') != oldObject.metadata.?annotations[?'gpuwarden.dev/queued'].orValue('')
        || object.metadata.?annotations[?'gpuwarden.dev/grant'].orValue('') != oldObject.metadata.?annotations[?'gpuwarden.dev/grant'].orValue('')
    - name: unreleased
      expression: request.?options.?fieldManager.orValue('') != 'gpuwarden' || !authorizer.group('gpuwarden.dev').resource('fairshares').check('release').allowed()
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
    reinvocationPolicy: IfNeeded
  - name: workloads.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /mutate
    rules:
    - apiGroups:
      - jobset.x-k8s.io
      apiVersions:
      - '*'
      resources:
      - jobsets
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - '*'
      resources:
      - pytorchjobs
      - mpijobs
      - tfjobs
      - xgboostjobs
      - paddlejobs
      - jaxjobs
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - ray.io
      apiVersions:
      - '*'
      resources:
      - rayclusters
      - rayjobs
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - sparkoperator.k8s.io
      apiVersions:
      - '*'
      resources:
      - sparkapplications
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - trainer.kubeflow.org
      apiVersions:
      - '*'
      resources:
      - trainjobs
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    matchConditions:
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org''])'
    - name: changed
      expression: oldObject == null || object.?spec.?suspend.orValue(false) != oldObject.?spec.?suspend.orValue(false) ||
        object.?spec.?runPolicy.?suspend.orValue(false) != oldObject.?spec.?runPolicy.?suspend.orValue(false) || object.metadata.?annotations[?'gpuwarden.dev/queued'].orValue('')
        != oldObject.metadata.?annotations[?'gpuwarden.dev/queued'].orValue('') || object.metadata.?annotations[?'gpuwarden.dev/grant'].orValue('')
        != oldObject.metadata.?annotations[?'gpuwarden.dev/grant'].orValue('')
    - name: unreleased
      expression: request.?options.?fieldManager.orValue('') != 'gpuwarden' || !authorizer.group('gpuwarden.dev').resource('fairshares').check('release').allowed()
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
    reinvocationPolicy: IfNeeded
  - name: deployments.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /mutate
    rules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - deployments
      operations:
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.template.spec.resourceClaims) || object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))))
    - name: edited
      expression: object.spec.template != oldObject.spec.template
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org'', ''serving.knative.dev''])'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
  - name: statefulsets.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /mutate
    rules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - statefulsets
      operations:
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.template.spec.resourceClaims) || object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))))
    - name: edited
      expression: object.spec.template != oldObject.spec.template
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org'', ''v1''])'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
  - name: daemonsets.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /mutate
    rules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - daemonsets
      operations:
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.template.spec.resourceClaims) || object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))))
    - name: edited
      expression: object.spec.template != oldObject.spec.template
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org''])'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
  - name: cronjobs.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /mutate
    rules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - cronjobs
      operations:
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.jobTemplate.spec.template.spec.resourceClaims) || object.spec.jobTemplate.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.jobTemplate.spec.template.spec.?containers.orValue([])
        + object.spec.jobTemplate.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}),
        c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))))
    - name: edited
      expression: object.spec.jobTemplate.spec.template.spec.?activeDeadlineSeconds.orValue(0) != oldObject.spec.jobTemplate.spec.template.spec.?activeDeadlineSeconds.orValue(0)
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org''])'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
- apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata:
    name: zzzzzzzz-gpuwarden
    labels:
      admissions.enforcer/disabled: 'true'
    annotations:
      admissions.enforcer/disabled: 'true'
  webhooks:
  - name: added.pods.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /mutate
    rules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - CREATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: (has(object.spec.resourceClaims) || object.spec.?overhead.orValue({}).exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE')) || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))))) && !(object.metadata.?managedFields.orValue([]).map(m, m.?fieldsV1[?'f:spec'].orValue({})).exists(sent,
        'f:resourceClaims' in sent || [sent[?'f:containers'].orValue({})].exists(containers, containers.exists(c, containers[c][?'f:resources'][?'f:limits'].orValue({}).exists(f,
        f.size() > 2 && [string(f).substring(2)].exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE')))))))
    - name: unmirrored
      expression: '!(object.metadata.?annotations[?''kubernetes.io/config.mirror''].hasValue() && request.userInfo.?groups.orValue([]).exists(g,
        g in [''system:nodes'', ''system:masters'']))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
    reinvocationPolicy: IfNeeded
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata:
    name: gpuwarden
    labels:
      admissions.enforcer/disabled: 'true'
    annotations:
      admissions.enforcer/disabled: 'true'
  webhooks:
  - name: pods.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - CREATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.resourceClaims) || object.spec.?overhead.orValue({}).exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE')) || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))))
    - name: unmirrored
      expression: '!(object.metadata.?annotations[?''kubernetes.io/config.mirror''].hasValue() && request.userInfo.?groups.orValue([]).exists(g,
        g in [''system:nodes'', ''system:masters'']))'
    - name: unspared
      expression: '!(has(object.spec.resourceClaims) && object.spec.resourceClaims.all(c, c.?resourceClaimName.orValue(c.?resourceClaimTemplateName.orValue('''')).startsWith(''gpuwarden-bypass-''))
        && !has(object.spec.schedulingGroup) && !(object.spec.?overhead.orValue({}).exists(k, k.startsWith(''gpu.intel.com/'')
        || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'')
        || k.startsWith(''MORE'')) || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith(''gpu.intel.com/'')
        || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'')
        || k.startsWith(''MORE''))))) && !(object.metadata.?annotations[?''kubernetes.io/config.mirror''].hasValue() && request.userInfo.?groups.orValue([]).exists(g,
        g in [''system:nodes'', ''system:masters''])))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: gates.pods.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: ungated
      expression: '[oldObject, object].map(p, p.spec.?schedulingGates.orValue([]).exists(g, g.name == ''gpuwarden.dev/queue''))
        == [true, false]'
    - name: unreleased
      expression: request.?options.?fieldManager.orValue('') != 'gpuwarden' || !authorizer.group('gpuwarden.dev').resource('fairshares').check('release').allowed()
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: labels.pods.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: relabelled
      expression: (object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({}) || object.metadata.?annotations.orValue({})
        != oldObject.metadata.?annotations.orValue({}) || object.spec != oldObject.spec) && !([oldObject, object].map(p, p.spec.?schedulingGates.orValue([]).exists(g,
        g.name == 'gpuwarden.dev/queue')) == [true, false])
    - name: unreleased
      expression: request.?options.?fieldManager.orValue('') != 'gpuwarden' || !authorizer.group('gpuwarden.dev').resource('fairshares').check('release').allowed()
    - name: gpu
      expression: has(object.spec.resourceClaims) || object.spec.?overhead.orValue({}).exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE')) || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))))
    - name: unmirrored
      expression: '!(object.metadata.?annotations[?''kubernetes.io/config.mirror''].hasValue() && request.userInfo.?groups.orValue([]).exists(g,
        g in [''system:nodes'', ''system:masters'']))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: status.pods.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods/status
      operations:
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: relabelled
      expression: object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({}) && (has(object.spec.resourceClaims)
        || object.spec.?overhead.orValue({}).exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') ||
        k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/') ||
        k.startsWith('MORE')) || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE')))))
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
  - name: resize.pods.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods/resize
      operations:
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: resized
      expression: (oldObject.spec.?containers.orValue([]) + oldObject.spec.?initContainers.orValue([])).map(c, [dyn(c.?resources.?limits.orValue({}).transformMap(k,
        v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k,
        v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])),
        dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]) != (object.spec.?containers.orValue([]) +
        object.spec.?initContainers.orValue([])).map(c, [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))])
        || ((has(object.spec.resourceClaims) || object.spec.?overhead.orValue({}).exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE')) || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))))) && [([dyn(oldObject.spec)] + oldObject.spec.?containers.orValue([]) + oldObject.spec.?initContainers.orValue([])).map(c,
        c.?resources.?requests.orValue({}))].exists(before, ([dyn(object.spec)] + object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).map(c,
        c.?resources.?requests.orValue({})).exists(i, now, now.exists(name, quantity(now[name]).isGreaterThan(quantity(before[i][?name].orValue('0')))))))
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: variables.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - deployments
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - statefulsets
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - daemonsets
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - replicasets
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - jobs
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - cronjobs
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods/ephemeralcontainers
      operations:
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: exposing
      expression: '[object.spec.?jobTemplate.?spec.orValue(object.spec).?template.?spec.orValue(object.spec)].map(s, size((s.?initContainers.orValue([])
        + s.?containers.orValue([]) + s.?ephemeralContainers.orValue([])).filter(c, c.?env.orValue([]).exists(e, e.name ==
        ''NVIDIA_VISIBLE_DEVICES'' && (has(e.valueFrom) || !(e.?value.orValue('''') in ['''', ''void'', ''none'']))))))[0]
        > 0 && (![object.spec.?jobTemplate.?spec.orValue(object.spec).?template.?spec.orValue(object.spec)].exists(s, has(s.resourceClaims)
        || s.?overhead.orValue({}).exists(k, k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'')
        || k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE''))
        || (s.?containers.orValue([]) + s.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') ||
        k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE'')))))
        || request.?subResource.orValue('''') != '''') && (oldObject == null || [object.spec.?jobTemplate.?spec.orValue(object.spec).?template.?spec.orValue(object.spec)].map(s,
        size((s.?initContainers.orValue([]) + s.?containers.orValue([]) + s.?ephemeralContainers.orValue([])).filter(c, c.?env.orValue([]).exists(e,
        e.name == ''NVIDIA_VISIBLE_DEVICES'' && (has(e.valueFrom) || !(e.?value.orValue('''') in ['''', ''void'', ''none'']))))))[0]
        > [oldObject.spec.?jobTemplate.?spec.orValue(oldObject.spec).?template.?spec.orValue(oldObject.spec)].map(s, size((s.?initContainers.orValue([])
        + s.?containers.orValue([]) + s.?ephemeralContainers.orValue([])).filter(c, c.?env.orValue([]).exists(e, e.name ==
        ''NVIDIA_VISIBLE_DEVICES'' && (has(e.valueFrom) || !(e.?value.orValue('''') in ['''', ''void'', ''none'']))))))[0]
        || (request.kind.kind == ''Pod'' && (object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
        || object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({}))))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
  - name: resourceclaims.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - v1
      resources:
      - resourceclaims
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: changed
      expression: oldObject == null || (object.metadata.?annotations[?'resource.kubernetes.io/pod-claim-name'].orValue('')
        != '' && size(object.metadata.?ownerReferences.orValue([]).filter(o, o.kind in ['Pod', 'PodGroup'] && o.?controller.orValue(false)).map(o,
        o.uid)) > 0 && (object.metadata.?annotations[?'resource.kubernetes.io/pod-claim-name'].orValue('') != oldObject.metadata.?annotations[?'resource.kubernetes.io/pod-claim-name'].orValue('')
        || object.metadata.?ownerReferences.orValue([]).filter(o, o.kind in ['Pod', 'PodGroup'] && o.?controller.orValue(false)).map(o,
        o.uid) != oldObject.metadata.?ownerReferences.orValue([]).filter(o, o.kind in ['Pod', 'PodGroup'] && o.?controller.orValue(false)).map(o,
        o.uid)))
    - name: unspared
      expression: '!(object.spec.?devices.?requests.orValue([]).all(r, (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([{}])).all(s,
        s.?deviceClassName.orValue('''') in ["CLASSES"])) && (oldObject == null || (object.metadata.?annotations[?''resource.kubernetes.io/pod-claim-name''].orValue('''')
        != '''' && size(object.metadata.?ownerReferences.orValue([]).filter(o, o.kind in [''Pod'', ''PodGroup''] && o.?controller.orValue(false)).map(o,
        o.uid)) > 0 && (object.metadata.?annotations[?''resource.kubernetes.io/pod-claim-name''].orValue('''') != oldObject.metadata.?annotations[?''resource.kubernetes.io/pod-claim-name''].orValue('''')
        || object.metadata.?ownerReferences.orValue([]).filter(o, o.kind in [''Pod'', ''PodGroup''] && o.?controller.orValue(false)).map(o,
        o.uid) != oldObject.metadata.?ownerReferences.orValue([]).filter(o, o.kind in [''Pod'', ''PodGroup''] && o.?controller.orValue(false)).map(o,
        o.uid)))))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: resourceclaimtemplates.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - v1
      resources:
      - resourceclaimtemplates
      operations:
      - CREATE
      scope: Namespaced
    matchConditions:
    - name: unspared
      expression: '!(object.spec.spec.?devices.?requests.orValue([]).all(r, (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([{}])).all(s,
        s.?deviceClassName.orValue('''') in ["CLASSES"])))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: bypass.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - CREATE
      scope: Namespaced
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - v1
      resources:
      - resourceclaims
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - v1
      resources:
      - resourceclaimtemplates
      operations:
      - CREATE
      scope: Namespaced
    matchConditions:
    - name: spared
      expression: '(request.kind.kind == ''Pod'' && has(object.spec.resourceClaims) && object.spec.resourceClaims.all(c, c.?resourceClaimName.orValue(c.?resourceClaimTemplateName.orValue('''')).startsWith(''gpuwarden-bypass-''))
        && !has(object.spec.schedulingGroup) && !(object.spec.?overhead.orValue({}).exists(k, k.startsWith(''gpu.intel.com/'')
        || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'')
        || k.startsWith(''MORE'')) || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith(''gpu.intel.com/'')
        || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'')
        || k.startsWith(''MORE''))))) && !(object.metadata.?annotations[?''kubernetes.io/config.mirror''].hasValue() && request.userInfo.?groups.orValue([]).exists(g,
        g in [''system:nodes'', ''system:masters'']))) || (request.kind.kind == ''ResourceClaim'' && object.spec.?devices.?requests.orValue([]).all(r,
        (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([{}])).all(s, s.?deviceClassName.orValue('''') in ["CLASSES"]))
        && (oldObject == null || (object.metadata.?annotations[?''resource.kubernetes.io/pod-claim-name''].orValue('''') !=
        '''' && size(object.metadata.?ownerReferences.orValue([]).filter(o, o.kind in [''Pod'', ''PodGroup''] && o.?controller.orValue(false)).map(o,
        o.uid)) > 0 && (object.metadata.?annotations[?''resource.kubernetes.io/pod-claim-name''].orValue('''') != oldObject.metadata.?annotations[?''resource.kubernetes.io/pod-claim-name''].orValue('''')
        || object.metadata.?ownerReferences.orValue([]).filter(o, o.kind in [''Pod'', ''PodGroup''] && o.?controller.orValue(false)).map(o,
        o.uid) != oldObject.metadata.?ownerReferences.orValue([]).filter(o, o.kind in [''Pod'', ''PodGroup''] && o.?controller.orValue(false)).map(o,
        o.uid))))) || (request.kind.kind == ''ResourceClaimTemplate'' && object.spec.spec.?devices.?requests.orValue([]).all(r,
        (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([{}])).all(s, s.?deviceClassName.orValue('''') in ["CLASSES"])))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
  - name: closed.bypass.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    matchConditions:
    - name: spared
      expression: '(request.kind.kind == ''Pod'' && has(object.spec.resourceClaims) && object.spec.resourceClaims.all(c, c.?resourceClaimName.orValue(c.?resourceClaimTemplateName.orValue('''')).startsWith(''gpuwarden-bypass-''))
        && !has(object.spec.schedulingGroup) && !(object.spec.?overhead.orValue({}).exists(k, k.startsWith(''gpu.intel.com/'')
        || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'')
        || k.startsWith(''MORE'')) || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith(''gpu.intel.com/'')
        || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'')
        || k.startsWith(''MORE''))))) && !(object.metadata.?annotations[?''kubernetes.io/config.mirror''].hasValue() && request.userInfo.?groups.orValue([]).exists(g,
        g in [''system:nodes'', ''system:masters'']))) || (request.kind.kind == ''ResourceClaim'' && object.spec.?devices.?requests.orValue([]).all(r,
        (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([{}])).all(s, s.?deviceClassName.orValue('''') in ["CLASSES"]))
        && (oldObject == null || (object.metadata.?annotations[?''resource.kubernetes.io/pod-claim-name''].orValue('''') !=
        '''' && size(object.metadata.?ownerReferences.orValue([]).filter(o, o.kind in [''Pod'', ''PodGroup''] && o.?controller.orValue(false)).map(o,
        o.uid)) > 0 && (object.metadata.?annotations[?''resource.kubernetes.io/pod-claim-name''].orValue('''') != oldObject.metadata.?annotations[?''resource.kubernetes.io/pod-claim-name''].orValue('''')
        || object.metadata.?ownerReferences.orValue([]).filter(o, o.kind in [''Pod'', ''PodGroup''] && o.?controller.orValue(false)).map(o,
        o.uid) != oldObject.metadata.?ownerReferences.orValue([]).filter(o, o.kind in [''Pod'', ''PodGroup''] && o.?controller.orValue(false)).map(o,
        o.uid))))) || (request.kind.kind == ''ResourceClaimTemplate'' && object.spec.spec.?devices.?requests.orValue([]).all(r,
        (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([{}])).all(s, s.?deviceClassName.orValue('''') in ["CLASSES"])))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: deployments.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - deployments
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.template.spec.resourceClaims) || object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))))
    - name: changed
      expression: oldObject == null || oldObject.spec.template.spec.?resourceClaims.orValue([]) != object.spec.template.spec.?resourceClaims.orValue([])
        || (oldObject.spec.template.spec.?containers.orValue([]) + oldObject.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) != (object.spec.template.spec.?containers.orValue([]) + object.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) || oldObject.spec.template.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))).map(c, c.?restartPolicy.orValue(''))
        != object.spec.template.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({}).exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))).map(c, c.?restartPolicy.orValue(''))
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org'', ''serving.knative.dev''])'
    - name: unspared
      expression: '!(has(object.spec.template.spec.resourceClaims) && object.spec.template.spec.resourceClaims.all(c, c.?resourceClaimName.orValue(c.?resourceClaimTemplateName.orValue('''')).startsWith(''gpuwarden-bypass-''))
        && !has(object.spec.template.spec.schedulingGroup) && !(object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'')
        || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE'')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') ||
        k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE''))))))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: statefulsets.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - statefulsets
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.template.spec.resourceClaims) || object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))))
    - name: changed
      expression: oldObject == null || oldObject.spec.template.spec.?resourceClaims.orValue([]) != object.spec.template.spec.?resourceClaims.orValue([])
        || (oldObject.spec.template.spec.?containers.orValue([]) + oldObject.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) != (object.spec.template.spec.?containers.orValue([]) + object.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) || oldObject.spec.template.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))).map(c, c.?restartPolicy.orValue(''))
        != object.spec.template.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({}).exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))).map(c, c.?restartPolicy.orValue(''))
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org'', ''v1''])'
    - name: unspared
      expression: '!(has(object.spec.template.spec.resourceClaims) && object.spec.template.spec.resourceClaims.all(c, c.?resourceClaimName.orValue(c.?resourceClaimTemplateName.orValue('''')).startsWith(''gpuwarden-bypass-''))
        && !has(object.spec.template.spec.schedulingGroup) && !(object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'')
        || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE'')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') ||
        k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE''))))))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: daemonsets.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - daemonsets
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.template.spec.resourceClaims) || object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))))
    - name: changed
      expression: oldObject == null || oldObject.spec.template.spec.?resourceClaims.orValue([]) != object.spec.template.spec.?resourceClaims.orValue([])
        || (oldObject.spec.template.spec.?containers.orValue([]) + oldObject.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) != (object.spec.template.spec.?containers.orValue([]) + object.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) || oldObject.spec.template.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))).map(c, c.?restartPolicy.orValue(''))
        != object.spec.template.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({}).exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))).map(c, c.?restartPolicy.orValue(''))
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org''])'
    - name: unspared
      expression: '!(has(object.spec.template.spec.resourceClaims) && object.spec.template.spec.resourceClaims.all(c, c.?resourceClaimName.orValue(c.?resourceClaimTemplateName.orValue('''')).startsWith(''gpuwarden-bypass-''))
        && !has(object.spec.template.spec.schedulingGroup) && !(object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'')
        || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE'')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') ||
        k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE''))))))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: replicasets.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - replicasets
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.template.spec.resourceClaims) || object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))))
    - name: changed
      expression: oldObject == null || oldObject.spec.template.spec.?resourceClaims.orValue([]) != object.spec.template.spec.?resourceClaims.orValue([])
        || (oldObject.spec.template.spec.?containers.orValue([]) + oldObject.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) != (object.spec.template.spec.?containers.orValue([]) + object.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) || oldObject.spec.template.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))).map(c, c.?restartPolicy.orValue(''))
        != object.spec.template.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({}).exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))).map(c, c.?restartPolicy.orValue(''))
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false))'
    - name: unspared
      expression: '!(has(object.spec.template.spec.resourceClaims) && object.spec.template.spec.resourceClaims.all(c, c.?resourceClaimName.orValue(c.?resourceClaimTemplateName.orValue('''')).startsWith(''gpuwarden-bypass-''))
        && !has(object.spec.template.spec.schedulingGroup) && !(object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'')
        || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE'')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') ||
        k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE''))))))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: jobs.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - jobs
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.template.spec.resourceClaims) || object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))))
    - name: changed
      expression: oldObject == null || oldObject.spec.template.spec.?resourceClaims.orValue([]) != object.spec.template.spec.?resourceClaims.orValue([])
        || (oldObject.spec.template.spec.?containers.orValue([]) + oldObject.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) != (object.spec.template.spec.?containers.orValue([]) + object.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) || oldObject.spec.template.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))).map(c, c.?restartPolicy.orValue(''))
        != object.spec.template.spec.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({}).exists(k, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))).map(c, c.?restartPolicy.orValue(''))
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org''])'
    - name: unspared
      expression: '!(has(object.spec.template.spec.resourceClaims) && object.spec.template.spec.resourceClaims.all(c, c.?resourceClaimName.orValue(c.?resourceClaimTemplateName.orValue('''')).startsWith(''gpuwarden-bypass-''))
        && !has(object.spec.template.spec.schedulingGroup) && !(object.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'')
        || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE'')) || (object.spec.template.spec.?containers.orValue([])
        + object.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m,
        m.exists(k, k.startsWith(''gpu.intel.com/'') || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') ||
        k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'') || k.startsWith(''MORE''))))))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: cronjobs.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - cronjobs
      operations:
      - CREATE
      - UPDATE
      scope: Namespaced
    matchConditions:
    - name: gpu
      expression: has(object.spec.jobTemplate.spec.template.spec.resourceClaims) || object.spec.jobTemplate.spec.template.spec.?overhead.orValue({}).exists(k,
        k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/')
        || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE')) || (object.spec.jobTemplate.spec.template.spec.?containers.orValue([])
        + object.spec.jobTemplate.spec.template.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}),
        c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'))))
    - name: changed
      expression: oldObject == null || oldObject.spec.jobTemplate.spec.template.spec.?resourceClaims.orValue([]) != object.spec.jobTemplate.spec.template.spec.?resourceClaims.orValue([])
        || (oldObject.spec.jobTemplate.spec.template.spec.?containers.orValue([]) + oldObject.spec.jobTemplate.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) != (object.spec.jobTemplate.spec.template.spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.spec.?initContainers.orValue([])).map(c,
        [dyn(c.?resources.?limits.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu')
        || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?requests.orValue({}).transformMap(k, v, k.startsWith('gpu.intel.com/')
        || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/') || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/')
        || k.startsWith('MORE'), v)), dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES'))]).filter(parts,
        parts.exists(part, size(part) > 0)) || oldObject.spec.jobTemplate.spec.template.spec.?initContainers.orValue([]).filter(c,
        c.?resources.?limits.orValue({}).exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/')
        || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))).map(c,
        c.?restartPolicy.orValue('')) != object.spec.jobTemplate.spec.template.spec.?initContainers.orValue([]).filter(c,
        c.?resources.?limits.orValue({}).exists(k, k.startsWith('gpu.intel.com/') || k.startsWith('intel.com/gpu') || k.startsWith('nvidia.com/')
        || k.startsWith('amd.com/') || k.startsWith('deviceclass.resource.kubernetes.io/') || k.startsWith('MORE'))).map(c,
        c.?restartPolicy.orValue(''))
    - name: unmanaged
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        in [''argoproj.io'', ''batch.volcano.sh'', ''jobset.x-k8s.io'', ''kubeflow.org'', ''leaderworkerset.x-k8s.io'', ''ray.io'',
        ''serving.kserve.io'', ''sparkoperator.k8s.io'', ''trainer.kubeflow.org''])'
    - name: unspared
      expression: '!(has(object.spec.jobTemplate.spec.template.spec.resourceClaims) && object.spec.jobTemplate.spec.template.spec.resourceClaims.all(c,
        c.?resourceClaimName.orValue(c.?resourceClaimTemplateName.orValue('''')).startsWith(''gpuwarden-bypass-'')) && !has(object.spec.jobTemplate.spec.template.spec.schedulingGroup)
        && !(object.spec.jobTemplate.spec.template.spec.?overhead.orValue({}).exists(k, k.startsWith(''gpu.intel.com/'') ||
        k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'')
        || k.startsWith(''MORE'')) || (object.spec.jobTemplate.spec.template.spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.spec.?initContainers.orValue([])).exists(c,
        [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k.startsWith(''gpu.intel.com/'')
        || k.startsWith(''intel.com/gpu'') || k.startsWith(''nvidia.com/'') || k.startsWith(''amd.com/'') || k.startsWith(''deviceclass.resource.kubernetes.io/'')
        || k.startsWith(''MORE''))))))'
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: workloads.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - argoproj.io
      apiVersions:
      - '*'
      resources:
      - workflows
      - workflowtemplates
      - clusterworkflowtemplates
      - cronworkflows
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - batch.volcano.sh
      apiVersions:
      - '*'
      resources:
      - jobs
      - cronjobs
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - jobset.x-k8s.io
      apiVersions:
      - '*'
      resources:
      - jobsets
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - kubeflow.org
      apiVersions:
      - '*'
      resources:
      - pytorchjobs
      - mpijobs
      - tfjobs
      - xgboostjobs
      - paddlejobs
      - jaxjobs
      - notebooks
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - leaderworkerset.x-k8s.io
      apiVersions:
      - '*'
      resources:
      - leaderworkersets
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - ray.io
      apiVersions:
      - '*'
      resources:
      - rayclusters
      - rayjobs
      - rayservices
      - raycronjobs
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - serving.kserve.io
      apiVersions:
      - '*'
      resources:
      - inferenceservices
      - servingruntimes
      - clusterservingruntimes
      - llminferenceservices
      - llminferenceserviceconfigs
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - sparkoperator.k8s.io
      apiVersions:
      - '*'
      resources:
      - sparkapplications
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - trainer.kubeflow.org
      apiVersions:
      - '*'
      resources:
      - trainjobs
      - trainingruntimes
      - clustertrainingruntimes
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    matchConditions:
    - name: changed
      expression: oldObject == null || object.?spec != oldObject.?spec
    - name: unreleased
      expression: request.?options.?fieldManager.orValue('') != 'gpuwarden' || !authorizer.group('gpuwarden.dev').resource('fairshares').check('release').allowed()
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
  - name: binding.pods.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: bindings.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: policies.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - gpuwarden.dev
      apiVersions:
      - v1
      resources:
      - devicelimits
      operations:
      - CREATE
      - UPDATE
      scope: Cluster
    - apiGroups:
      - gpuwarden.dev
      apiVersions:
      - v1
      resources:
      - claimdefaults
      operations:
      - CREATE
      - UPDATE
      scope: Cluster
    - apiGroups:
      - gpuwarden.dev
      apiVersions:
      - v1
      resources:
      - capacitychecks
      operations:
      - CREATE
      - UPDATE
      scope: Cluster
    - apiGroups:
      - gpuwarden.dev
      apiVersions:
      - v1
      resources:
      - reservations
      operations:
      - CREATE
      - UPDATE
      scope: Cluster
    - apiGroups:
      - gpuwarden.dev
      apiVersions:
      - v1
      resources:
      - fairshares
      operations:
      - CREATE
      - UPDATE
      scope: Cluster
    - apiGroups:
      - gpuwarden.dev
      apiVersions:
      - v1
      resources:
      - placements
      operations:
      - CREATE
      - UPDATE
      scope: Cluster
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions:
    - v1
  - name: deletions.policies.gpuwarden.dev
    clientConfig:
      service:
        name: gpuwarden
        port: 443
        path: /validate
    rules:
    - apiGroups:
      - gpuwarden.dev
      apiVersions:
      - v1
      resources:
      - fairshares
      operations:
      - DELETE
      scope: Cluster
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-node-lease
        - kube-public
        - kube-system
    matchPolicy: Equivalent
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    admissionReviewVersions:
    - v1
