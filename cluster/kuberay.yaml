# One sweep as a KubeRay job (KubeRay 1.6 or newer), on GPU workers that come and go with the work.
# Replace REGISTRY/confshape:TAG, then:
#
#   kubectl create configmap confshape-sweep --from-file=sweep.yaml=SWEEP.yaml
#   kubectl apply --filename cluster/kuberay.yaml
#
# The claim outlives the job, so deleting the RayJob and applying it again continues the sweep.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: confshape-home
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: confshape
spec:
  entrypoint: confshape run /sweep/sweep.yaml
  # `confshape follow` and `stop` find the job by this: give the sweep's name.
  metadata:
    confshape.sweep: quickstart
  # After the loss of the head, a new cluster continues the sweep.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  # How long the head stays after the sweep, for `confshape fetch`.
  ttlSecondsAfterFinished: 3600
  rayClusterSpec:
    rayVersion: "2.61.0"
    # The operator makes a token, and keeps it in a secret named after the cluster.
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
    headGroupSpec:
      rayStartParams:
        # The driver and MLflow get the head to themselves.
        num-cpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: head
              image: REGISTRY/confshape:TAG
              env:
                - {name: CONFSHAPE_HOME, value: /var/lib/confshape}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: disabled}
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "60"}
              # MLFLOW_TRACKING_URI, MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, for a team's server.
              envFrom:
                - secretRef: {name: confshape-mlflow, optional: true}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: home, mountPath: /var/lib/confshape}
                - {name: sweep, mountPath: /sweep, readOnly: true}
          volumes:
            - name: home
              persistentVolumeClaim: {claimName: confshape-home}
            - name: sweep
              configMap: {name: confshape-sweep}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: {runAsNonRoot: true}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: REGISTRY/confshape:TAG
                env:
                  - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                resources:
                  requests: {cpu: "4", memory: 12Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 12Gi, nvidia.com/gpu: "1"}
