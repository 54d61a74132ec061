# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: claimdefaults.gpuwarden.dev
  labels:
    app.kubernetes.io/name: gpuwarden
spec:
  group: gpuwarden.dev
  scope: Cluster
  names:
    kind: ClaimDefaults
    plural: claimdefaults
    singular: claimdefaults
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
    - name: Prefer
      type: string
      jsonPath: .status.columns.prefer
    - name: Fallback
      type: string
      jsonPath: .status.columns.fallback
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
        description: Rewrites `exactly` requests to `firstAvailable`, with alternatives before and after the user's own.
        properties:
          spec:
            description: Rewrites `exactly` requests to `firstAvailable`, with alternatives before and after the user's own.
            type: object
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
              requests:
                description: 'Which requests to rewrite. Default: all for the policy''s `devices`.'
                type: object
                properties:
                  deviceClassName:
                    description: Only requests for this class.
                    type: string
                    minLength: 1
                    maxLength: 317
                  selecting:
                    description: Only requests that match some published device, and only devices like this.
                    type: string
                x-kubernetes-preserve-unknown-fields: true
              prefer:
                description: Tried before the user's request, and narrower than it.
                type: array
                items:
                  description: A `firstAvailable` entry. What it leaves out comes from the user's request.
                  type: object
                  required:
                  - name
                  properties:
                    name:
                      description: A DNS label, unique in the policy and not `requested`.
                      type: string
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                    deviceClassName:
                      type: string
                      minLength: 1
                      maxLength: 317
                    selectors:
                      description: Under `prefer`, added to the user's selectors. Under `fallback`, used in their place.
                      type: array
                      maxItems: 32
                      items:
                        type: object
                        required:
                        - cel
                        properties:
                          cel:
                            type: object
                            required:
                            - expression
                            properties:
                              expression:
                                type: string
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    allocationMode:
                      type: string
                      enum:
                      - ExactCount
                      - All
                    count:
                      x-kubernetes-int-or-string: true
                    tolerations:
                      type: array
                      maxItems: 16
                      items:
                        type: object
                        properties:
                          key:
                            type: string
                            pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            maxLength: 317
                          operator:
                            type: string
                            enum:
                            - Equal
                            - Exists
                          value:
                            type: string
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          effect:
                            type: string
                            enum:
                            - NoSchedule
                            - NoExecute
                          tolerationSeconds:
                            type: integer
                            minimum: -2147483647
                            maximum: 2147483647
                        x-kubernetes-preserve-unknown-fields: true
                    capacity:
                      type: object
                      required:
                      - requests
                      properties:
                        requests:
                          type: object
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              fallback:
                description: Tried after the user's request.
                type: array
                items:
                  description: A `firstAvailable` entry. What it leaves out comes from the user's request.
                  type: object
                  required:
                  - name
                  properties:
                    name:
                      description: A DNS label, unique in the policy and not `requested`.
                      type: string
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                    deviceClassName:
                      type: string
                      minLength: 1
                      maxLength: 317
                    selectors:
                      description: Under `prefer`, added to the user's selectors. Under `fallback`, used in their place.
                      type: array
                      maxItems: 32
                      items:
                        type: object
                        required:
                        - cel
                        properties:
                          cel:
                            type: object
                            required:
                            - expression
                            properties:
                              expression:
                                type: string
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    allocationMode:
                      type: string
                      enum:
                      - ExactCount
                      - All
                    count:
                      x-kubernetes-int-or-string: true
                    tolerations:
                      type: array
                      maxItems: 16
                      items:
                        type: object
                        properties:
                          key:
                            type: string
                            pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            maxLength: 317
                          operator:
                            type: string
                            enum:
                            - Equal
                            - Exists
                          value:
                            type: string
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          effect:
                            type: string
                            enum:
                            - NoSchedule
                            - NoExecute
                          tolerationSeconds:
                            type: integer
                            minimum: -2147483647
                            maximum: 2147483647
                        x-kubernetes-preserve-unknown-fields: true
                    capacity:
                      type: object
                      required:
                      - requests
                      properties:
                        requests:
                          type: object
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
