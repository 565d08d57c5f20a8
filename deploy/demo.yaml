# Three pods that each need a GPU of the chart's simulated cloud.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: training
spec:
  replicas: 3
  selector:
    matchLabels: {app: training}
  template:
    metadata:
      labels: {app: training}
    spec:
      nodeSelector: {node.kubernetes.io/instance-type: simulated}
      tolerations:
        - {key: scalebridge/simulated, operator: Exists}
      containers:
        - name: main
          image: never-pulled
          resources:
            limits: {nvidia.com/gpu: 1}
