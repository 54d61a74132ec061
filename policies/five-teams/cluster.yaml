# A made-up cluster for the tests: 24 tainted H100 nodes and 16 A100 nodes, each with 8 GPUs, in racks of 8.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: language}}
- {apiVersion: v1, kind: Namespace, metadata: {name: robotics}}
- {apiVersion: v1, kind: Namespace, metadata: {name: inference}}
- {apiVersion: v1, kind: Namespace, metadata: {name: students}}
- {apiVersion: v1, kind: Namespace, metadata: {name: builds}}
- &h100
  apiVersion: v1
  kind: Node
  metadata: {name: h100-01, labels: {pool: h100, example.com/rack: a}}
  spec:
    taints: [{key: pool, value: h100, effect: NoSchedule}]
  status:
    allocatable: {cpu: '96', memory: 960Gi, pods: '110', nvidia.com/gpu: '8'}
    conditions: [{type: Ready, status: 'True'}]
- {<<: *h100, metadata: {name: h100-02, labels: {pool: h100, example.com/rack: a}}}
- {<<: *h100, metadata: {name: h100-03, labels: {pool: h100, example.com/rack: a}}}
- {<<: *h100, metadata: {name: h100-04, labels: {pool: h100, example.com/rack: a}}}
- {<<: *h100, metadata: {name: h100-05, labels: {pool: h100, example.com/rack: a}}}
- {<<: *h100, metadata: {name: h100-06, labels: {pool: h100, example.com/rack: a}}}
- {<<: *h100, metadata: {name: h100-07, labels: {pool: h100, example.com/rack: a}}}
- {<<: *h100, metadata: {name: h100-08, labels: {pool: h100, example.com/rack: a}}}
- {<<: *h100, metadata: {name: h100-09, labels: {pool: h100, example.com/rack: b}}}
- {<<: *h100, metadata: {name: h100-10, labels: {pool: h100, example.com/rack: b}}}
- {<<: *h100, metadata: {name: h100-11, labels: {pool: h100, example.com/rack: b}}}
- {<<: *h100, metadata: {name: h100-12, labels: {pool: h100, example.com/rack: b}}}
- {<<: *h100, metadata: {name: h100-13, labels: {pool: h100, example.com/rack: b}}}
- {<<: *h100, metadata: {name: h100-14, labels: {pool: h100, example.com/rack: b}}}
- {<<: *h100, metadata: {name: h100-15, labels: {pool: h100, example.com/rack: b}}}
- {<<: *h100, metadata: {name: h100-16, labels: {pool: h100, example.com/rack: b}}}
- {<<: *h100, metadata: {name: h100-17, labels: {pool: h100, example.com/rack: c}}}
- {<<: *h100, metadata: {name: h100-18, labels: {pool: h100, example.com/rack: c}}}
- {<<: *h100, metadata: {name: h100-19, labels: {pool: h100, example.com/rack: c}}}
- {<<: *h100, metadata: {name: h100-20, labels: {pool: h100, example.com/rack: c}}}
- {<<: *h100, metadata: {name: h100-21, labels: {pool: h100, example.com/rack: c}}}
- {<<: *h100, metadata: {name: h100-22, labels: {pool: h100, example.com/rack: c}}}
- {<<: *h100, metadata: {name: h100-23, labels: {pool: h100, example.com/rack: c}}}
- {<<: *h100, metadata: {name: h100-24, labels: {pool: h100, example.com/rack: c}}}
- &a100
  apiVersion: v1
  kind: Node
  metadata: {name: a100-01, labels: {pool: a100, example.com/rack: d}}
  status:
    allocatable: {cpu: '96', memory: 960Gi, pods: '110', nvidia.com/gpu: '8'}
    conditions: [{type: Ready, status: 'True'}]
- {<<: *a100, metadata: {name: a100-02, labels: {pool: a100, example.com/rack: d}}}
- {<<: *a100, metadata: {name: a100-03, labels: {pool: a100, example.com/rack: d}}}
- {<<: *a100, metadata: {name: a100-04, labels: {pool: a100, example.com/rack: d}}}
- {<<: *a100, metadata: {name: a100-05, labels: {pool: a100, example.com/rack: d}}}
- {<<: *a100, metadata: {name: a100-06, labels: {pool: a100, example.com/rack: d}}}
- {<<: *a100, metadata: {name: a100-07, labels: {pool: a100, example.com/rack: d}}}
- {<<: *a100, metadata: {name: a100-08, labels: {pool: a100, example.com/rack: d}}}
- {<<: *a100, metadata: {name: a100-09, labels: {pool: a100, example.com/rack: e}}}
- {<<: *a100, metadata: {name: a100-10, labels: {pool: a100, example.com/rack: e}}}
- {<<: *a100, metadata: {name: a100-11, labels: {pool: a100, example.com/rack: e}}}
- {<<: *a100, metadata: {name: a100-12, labels: {pool: a100, example.com/rack: e}}}
- {<<: *a100, metadata: {name: a100-13, labels: {pool: a100, example.com/rack: e}}}
- {<<: *a100, metadata: {name: a100-14, labels: {pool: a100, example.com/rack: e}}}
- {<<: *a100, metadata: {name: a100-15, labels: {pool: a100, example.com/rack: e}}}
- {<<: *a100, metadata: {name: a100-16, labels: {pool: a100, example.com/rack: e}}}
