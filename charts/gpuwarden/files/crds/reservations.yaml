# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.gpuwarden.dev
  labels:
    app.kubernetes.io/name: gpuwarden
spec:
  group: gpuwarden.dev
  scope: Cluster
  names:
    kind: Reservation
    plural: reservations
    singular: reservation
    categories:
    - gpuwarden
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Owner
      type: string
      jsonPath: .status.columns.owner
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Start
      type: string
      jsonPath: .status.start
    - name: End
      type: string
      jsonPath: .status.end
    - name: At-Risk
      type: string
      jsonPath: .status.conditions[?(@.type=="AtRisk")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="AtRisk")].reason
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Matched
      type: string
      jsonPath: .status.conditions[?(@.type=="Matched")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Holds whole nodes for a window of time.
        properties:
          spec:
            description: Holds whole nodes for a window of time.
            type: object
            required:
            - duration
            properties:
              mode:
                description: '`Warn` admits and tells the user. `Audit` admits and only records. Neither changes objects.'
                type: string
                enum:
                - Enforce
                - Warn
                - Audit
                default: Enforce
              match:
                description: 'Which objects the policy is about. Default: all.'
                type: object
                properties:
                  namespaces:
                    description: Namespace names; `*` and `?` are wildcards.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 317
                  namespaceSelector:
                    description: The namespace's labels.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                  selector:
                    description: The object's own labels, which tenants control. For a workload, those of its pod template.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                  condition:
                    description: CEL over `object` and `request`. For a workload, `object` is the pod that it will create.
                    type: string
                x-kubernetes-preserve-unknown-fields: true
              exclude:
                description: Objects that match any of these are left alone.
                type: array
                items:
                  description: A match that a policy leaves alone.
                  type: object
                  properties:
                    namespaces:
                      description: Namespace names; `*` and `?` are wildcards.
                      type: array
                      items:
                        type: string
                        minLength: 1
                        maxLength: 317
                    namespaceSelector:
                      description: The namespace's labels.
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - operator
                            properties:
                              key:
                                type: string
                                minLength: 1
                                maxLength: 317
                              operator:
                                type: string
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                              values:
                                type: array
                                items:
                                  type: string
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    selector:
                      description: The object's own labels, which tenants control. For a workload, those of its pod template.
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - operator
                            properties:
                              key:
                                type: string
                                minLength: 1
                                maxLength: 317
                              operator:
                                type: string
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                              values:
                                type: array
                                items:
                                  type: string
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    condition:
                      description: CEL over `object` and `request`. For a workload, `object` is the pod that it will create.
                      type: string
                    until:
                      description: When the exclusion ends, in RFC 3339.
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
              devices:
                description: Which devices the policy is about.
                type: object
                properties:
                  resources:
                    description: Extended resources such as `gpu.intel.com/i915`; `*` and `?` are wildcards.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 317
                  deviceClasses:
                    description: DeviceClass names, with wildcards. A request through another class counts if it can get only
                      their devices.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 317
                  selector:
                    description: CEL over `device`. Counts any request that could get such a device, through any class.
                    type: string
                  nodeSelector:
                    description: Only devices on such nodes, as of one GPU model. A pod without a node counts if it could
                      land on one.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                  weights:
                    description: Cards (GPU equivalents) for each device of a resource or class, in totals and FairShare quotas.
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                  fractions:
                    description: '`Auto` counts a MIG, time-sliced, MPS, Intel or HAMi unit as its part of a card, and `Whole`
                      as one card.

                      `weights` wins. Default: `Auto`, but `Whole` if `resources` is given.'
                    type: string
                    enum:
                    - Whole
                    - Auto
                x-kubernetes-preserve-unknown-fields: true
              message:
                description: Added to this policy's refusals and warnings, such as whom to ask.
                type: string
                maxLength: 1000
              nodeSelector:
                description: 'The nodes to choose from. Default: all.'
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      required:
                      - key
                      - operator
                      properties:
                        key:
                          type: string
                          minLength: 1
                          maxLength: 317
                        operator:
                          type: string
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                        values:
                          type: array
                          items:
                            type: string
                      x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              schedule:
                description: When windows start, as a cron line of five fields. Give this or `start`.
                type: string
                maxLength: 500
              start:
                description: The start of a single window, in RFC 3339. Without an offset, it is read in `timeZone`.
                type: string
              timeZone:
                description: An IANA name. A repeated hour opens once, and a skipped one opens when the gap ends.
                type: string
                maxLength: 100
              duration:
                description: How long a window stays open, such as `1h30m`.
                type: string
              leadTime:
                description: 'How long before the window the hold starts, so that the nodes can drain. Default: 0.'
                type: string
              pods:
                description: How many of the owner's pods to hold capacity for. While the window is open, as many go before
                  any share.
                x-kubernetes-int-or-string: true
              perPod:
                description: What each of them needs.
                type: object
                properties:
                  devices:
                    description: Devices of the policy's `devices`, from a device plugin or through DRA.
                    x-kubernetes-int-or-string: true
                  cpu:
                    description: CPUs, as in a container's requests.
                    x-kubernetes-preserve-unknown-fields: true
                  memory:
                    description: Memory, as in a container's requests.
                    x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              keepTogether:
                description: 'Holds nodes that share these labels, the tightest first. Default: as the owner''s Placements.
                  `[]` opts out.'
                type: array
                maxItems: 8
                items:
                  type: object
                  required:
                  - key
                  properties:
                    key:
                      description: A node label, such as the rack's. It must not change under a running pod.
                      type: string
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      maxLength: 317
                    required:
                      description: A group gets one value of it, or waits. Otherwise one if possible, and else as few as possible.
                      type: boolean
                  x-kubernetes-preserve-unknown-fields: true
              nodes:
                description: '`All` holds every matching node for the whole window, in place of `pods` and `perPod`.'
                type: string
              release:
                description: '`WhenBound` ends the hold once `pods` of the owner''s pods are bound. `AtEnd` holds for the
                  whole window.'
                type: string
                enum:
                - WhenBound
                - AtEnd
              for:
                description: 'The owner: the pods that may use the held nodes. Leave it out, with `nodes: All`, for a maintenance
                  window.'
                type: object
                properties:
                  namespaces:
                    description: Namespace names; `*` and `?` are wildcards.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 317
                  namespaceSelector:
                    description: The namespace's labels.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                  selector:
                    description: The object's own labels, which tenants control. For a workload, those of its pod template.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                  condition:
                    description: CEL over `object` and `request`. For a workload, `object` is the pod that it will create.
                    type: string
                x-kubernetes-preserve-unknown-fields: true
              whenBlocked:
                description: For a non-owner pod that fits only on held nodes. `Wait` admits it and lets it wait.
                type: string
                enum:
                - Deny
                - Wait
              atStart:
                description: For non-owner pods still on the held nodes at the start. `Evict` respects disruption budgets.
                type: string
                enum:
                - Alert
                - Evict
              holdAgainst:
                description: '`AllPods` keeps pods without devices away too.'
                type: string
                enum:
                - DevicePods
                - AllPods
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
